"""WebShop (Yao et al., arXiv 2207.01206) in process: its products, goals, search, pages and score."""

from .generated import generated_shop_words
from .scoring import content_words
from .task import WebShopTask

__all__ = ["WebShopTask", "content_words", "generated_shop_words"]
