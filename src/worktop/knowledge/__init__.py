"""The application's documents, searched for passages that a model can cite."""

from worktop.knowledge.documents import Document, Hit, Retriever
from worktop.knowledge.files import read_documents
from worktop.knowledge.knowledge import Knowledge

__all__ = ["Document", "Hit", "Knowledge", "Retriever", "read_documents"]
