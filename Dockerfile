# The gateway. This image has not been built or run: see docs/deployment.md.
FROM python:3.14-slim AS build
RUN pip install --no-cache-dir uv
WORKDIR /app
COPY pyproject.toml uv.lock README.md LICENSE ./
COPY src src
RUN uv sync --locked --no-dev --no-editable --compile-bytecode --extra server --extra redis --extra postgres

FROM python:3.14-slim
COPY --from=build /app/.venv /app/.venv
ENV PATH=/app/.venv/bin:$PATH
RUN useradd --create-home worktop
USER worktop
WORKDIR /home/worktop
EXPOSE 8787
ENTRYPOINT ["worktop"]
CMD ["serve", "--host", "0.0.0.0"]
