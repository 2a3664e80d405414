"""The loops around a family of regularisers."""
