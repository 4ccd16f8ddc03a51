"""Calls a model through the gateway with the official SDKs: client.py URL.

Prints a line of JSON for each call: its request id, its text, and the tokens that the SDK was told of.
"""

import json
import sys

import anthropic
import openai

URL = sys.argv[1]
MESSAGES = [{"role": "user", "content": "What is the capital of France?"}]
CHAT = {"model": "any", "messages": MESSAGES, "max_tokens": 8, "temperature": 0}
COMPLETION = {"model": "any", "prompt": "The capital of France is", "max_tokens": 8, "temperature": 0}
RESPONSE = {"model": "any", "input": MESSAGES[0]["content"], "max_output_tokens": 16, "temperature": 0}
MESSAGE = {"model": "any", "messages": MESSAGES, "max_tokens": 8}
WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}}


def chat(client):
    reply = client.chat.completions.create(**CHAT)
    return reply.choices[0].message.content, reply.usage.total_tokens


def chat_stream(client):
    chunks = list(client.chat.completions.create(**CHAT, **WITH_USAGE))
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1]), chunks[-1].usage.total_tokens


def chat_stream_unasked(client):
    chunks = list(client.chat.completions.create(**CHAT, stream=True))
    assert all("usage" not in chunk.to_dict() for chunk in chunks)
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks), None


def completion_stream(client):
    chunks = list(client.completions.create(**COMPLETION, **WITH_USAGE))
    return "".join(choice.text for chunk in chunks for choice in chunk.choices), chunks[-1].usage.total_tokens


def embedding(client):
    return "", client.embeddings.create(model="any", input="The capital of France").usage.total_tokens


def response(client):
    reply = client.responses.create(**RESPONSE)
    return reply.output_text, reply.usage.total_tokens


def response_stream(client):
    reply = list(client.responses.create(**RESPONSE, stream=True))[-1].response
    return reply.output_text, reply.usage.total_tokens


def tokens_of(reply):
    usage = reply.usage
    counts = [usage.input_tokens, usage.output_tokens, usage.cache_creation_input_tokens, usage.cache_read_input_tokens]
    return reply.content[0].text, sum(count or 0 for count in counts)


def message(client):
    return tokens_of(client.messages.create(**MESSAGE))


def message_stream(client):
    with client.messages.stream(**MESSAGE) as stream:
        return tokens_of(stream.get_final_message())


def report(make_client, url, calls):
    for call in calls:
        headers = {"X-Request-Id": call.__name__}
        text, tokens = call(make_client(base_url=url, api_key="unused", max_retries=0, default_headers=headers))
        print(json.dumps({"id": call.__name__, "text": text, "tokens": tokens}))


report(openai.OpenAI, URL + "/v1", [chat, chat_stream, chat_stream_unasked, completion_stream, embedding, response, response_stream])
report(anthropic.Anthropic, URL, [message, message_stream])
