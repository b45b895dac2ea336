FROM python:3.13-slim
WORKDIR /app
COPY clients.py shop.py ./
USER 1000
ENTRYPOINT ["python3", "shop.py"]
