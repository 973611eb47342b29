"""Requests and settings for the endpoint tests."""

from dataclasses import replace

from personascope.resources.chat_model import ChatRequest

APIS = ["chat", "responses", "anthropic", "bedrock"]
PRICE = {"input": 1, "output": 100}
SCHEMA = {"type": "object", "properties": {"scores": {"type": "object"}}, "required": ["scores"]}
KEY = "sk-test-0123456789abcdef"


def make_request(text="Hello there", **changes):
    return replace(ChatRequest([{"role": "user", "content": text}], 100, name="a question"), **changes)


def make_requests(request_count):
    return [make_request(f"Question {index}") for index in range(request_count)]
