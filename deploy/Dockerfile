# One image for all services. Build it from the repository's root: docker build -f deploy/Dockerfile -t lookalike .
FROM python:3.14-slim AS build
RUN python -m venv /opt/lookalike
COPY . /source
RUN /opt/lookalike/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[milvus]"
# The models go into the image, so that a new container starts at once and needs no internet.
# Add SigLIP 2 with --build-arg EXTRA_MODELS=siglip2. The weights stay, for a CPU that needs the fp32 graphs.
ARG EXTRA_MODELS=""
RUN LOOKALIKE_CACHE=/cache /opt/lookalike/bin/python -m lookalike.launcher.prefetch dinov2-small clip $EXTRA_MODELS

FROM python:3.14-slim
RUN useradd --uid 10001 --no-create-home lookalike && install -d -o lookalike -g lookalike /data
COPY --from=build /opt/lookalike /opt/lookalike
COPY --from=build --chown=lookalike:lookalike /cache /cache
ENV PATH=/opt/lookalike/bin:$PATH \
    HF_HUB_OFFLINE=1 \
    LOOKALIKE_DATA=/data \
    LOOKALIKE_CACHE=/cache \
    LOOKALIKE_HOST=0.0.0.0
USER 10001
EXPOSE 8400
HEALTHCHECK --interval=60s --timeout=15s --start-period=10m --start-interval=3s \
    CMD ["python", "-m", "lookalike.launcher.health"]
ENTRYPOINT ["lookalike"]
CMD ["serve", "gateway"]
