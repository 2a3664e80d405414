from .graph import to_networkx as to_networkx
from .graph import write_graphml as write_graphml
from .portfolios import SkfolioCovariance as SkfolioCovariance
from .signals import channel_covariance as channel_covariance
from .signals import to_mne as to_mne
