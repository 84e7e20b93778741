# Build from the repository's root: docker build -f deploy/Dockerfile -t vadscore .
FROM python:3.12 AS build
COPY pyproject.toml setup.py MANIFEST.in README.md LICENSE /source/
COPY vadscore /source/vadscore
RUN python -m venv /opt/vadscore && /opt/vadscore/bin/pip install --no-cache-dir /source

FROM python:3.12-slim
COPY --from=build /opt/vadscore /opt/vadscore
# The home directory holds the run, the token and the downloaded model.
RUN useradd --uid 1000 --create-home --home-dir /data vadscore
ENV PATH=/opt/vadscore/bin:$PATH
USER vadscore
WORKDIR /data
VOLUME /data
EXPOSE 8420
HEALTHCHECK --start-period=10m CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8420/health')"]
ENTRYPOINT ["vadscore", "serve", "--host", "0.0.0.0", "/data/run"]
