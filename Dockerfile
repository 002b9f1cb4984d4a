FROM python:3.12-slim AS build
# Nothing can be installed in the running container, and `forget` needs `archive` to reach archived calls.
ARG EXTRAS=postgres,aws,archive
COPY . /src
RUN python -m venv /opt/tallygate && /opt/tallygate/bin/pip install --no-cache-dir "/src[$EXTRAS]"

FROM python:3.12-slim
RUN useradd --uid 10001 --user-group --home-dir /data tallygate && install -d -o tallygate -g tallygate /data
COPY --from=build /opt/tallygate /opt/tallygate
ENV PATH=/opt/tallygate/bin:$PATH TIKTOKEN_CACHE_DIR=/data/tiktoken
# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8400
# A degraded proxy passes: it still relays calls, and a restart would lose the records that wait in memory.
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client, sys; proxy = http.client.HTTPConnection('127.0.0.1', 8400, timeout=4); proxy.request('GET', '/healthz'); sys.exit(proxy.getresponse().status != 200)"]
CMD ["tallygate", "serve", "--host", "0.0.0.0", "--port", "8400"]
