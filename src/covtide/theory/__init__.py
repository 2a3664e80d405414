"""How well a covariance can be estimated from dependent, heavy-tailed rows.

Equation numbers refer to Chen, Xu and Wu (2013), Annals of Statistics 41, 2994–3021. Every unknown constant is 1,
so the results are rates and never guaranteed bounds.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # the names are in __init__.pyi
