"""worktop in LangChain's `create_agent`, and in hand-written LangGraph nodes."""

from worktop.errors import MissingExtra

try:
    import langchain.agents  # noqa: F401
except ImportError as error:
    raise MissingExtra("The LangChain adapter", "langchain") from error

from worktop.integrations.langchain.converters import from_chat_model, from_retriever
from worktop.integrations.langchain.fitting import FittedMessages, fit_messages, ready_tools
from worktop.integrations.langchain.middleware import WorktopMiddleware

__all__ = ["FittedMessages", "WorktopMiddleware", "fit_messages", "from_chat_model", "from_retriever", "ready_tools"]
