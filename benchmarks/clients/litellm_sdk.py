"""LiteLLM's Python SDK."""

import json

import litellm
import shared

MODELS = {
    "openai-chat": "openai/small",
    "openai-responses": "openai/responses/small",
    "anthropic": "anthropic/claude-sonnet-4-6",
    "google": "gemini/gemini-3.7-flash",
    "ollama": "ollama_chat/small",
    "converse": "bedrock/converse/amazon.nova-pro-v1:0",
}
litellm.suppress_debug_info = True


class Client:
    def __init__(self, case):
        self.case = case
        self.request = {"model": MODELS[case["wire"]], "api_base": case["url"], "api_key": "benchmark-key"}
        if case["wire"] == "converse":
            self.request |= {
                "aws_region_name": "us-east-1",
                "aws_access_key_id": "a",
                "aws_secret_access_key": "b",
            }
        if case["answer"] == "schema":
            self.request["response_format"] = shared.verdict()
        if case["answer"] == "tools":
            self.request["tools"] = [{"type": "function", "function": shared.TOOL}]

    def ask(self, prompt):
        response = litellm.completion(**self.request, messages=shared.chat_messages(self.case, prompt))
        return response.choices[0].message.content

    async def aask(self, prompt):
        request = self.request | {"messages": shared.chat_messages(self.case, prompt)}
        if self.case["stream"]:
            chunks = await litellm.acompletion(**request, stream=True)
            return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks if chunk.choices])
        while (message := (await litellm.acompletion(**request)).choices[0].message).tool_calls:
            call = message.tool_calls[0]
            result = shared.lookup(**json.loads(call.function.arguments))
            request["messages"] += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]
        if self.case["answer"] == "schema":
            return shared.verdict().model_validate_json(message.content)
        return message.content

    async def arows(self, prompts):
        return await shared.in_parallel(self.aask, prompts, self.case["concurrency"])
