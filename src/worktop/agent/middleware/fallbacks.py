"""Another model when one fails."""

from worktop.agent.calls import AskModel, Middleware, ModelCall
from worktop.agent.models import Model, Reply, as_model
from worktop.agent.tools import logger
from worktop.errors import InvalidInput, SettingsError, StoreError


def fallback(*models: str | Model) -> Middleware:
    """Try these in turn when a call fails, after the SDK's own retries. The last one's error is raised."""
    others = [as_model(model) for model in models]

    async def wrap_model(call: ModelCall, proceed: AskModel) -> Reply:
        for other in others:
            try:
                return await proceed(call)
            except InvalidInput, SettingsError, StoreError:  # no model is to blame
                raise
            except Exception as error:
                logger.warning("%s failed, so %s is tried: %r", call.model, other, error)
                call = call.replace(model=other)
        return await proceed(call)

    return Middleware(wrap_model=wrap_model)
