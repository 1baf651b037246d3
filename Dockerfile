FROM python:3.14-slim

RUN apt-get update && apt-get install -y --no-install-recommends bubblewrap && rm -rf /var/lib/apt/lists/*
COPY requirements.txt /source/
RUN pip install --no-cache-dir -r /source/requirements.txt
COPY . /source
RUN pip install --no-cache-dir --no-deps /source && rm -rf /source \
    && useradd --uid 10001 --create-home --home-dir /data toolhub

USER 10001
ENV TOOLHUB_DATA_DIR=/data HF_HOME=/data/models
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["toolhub"]
CMD ["web", "--host", "0.0.0.0"]
