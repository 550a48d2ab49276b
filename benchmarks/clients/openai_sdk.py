"""The OpenAI SDK, on aiohttp where it is async."""

import json

import openai
import shared


class Client:
    def __init__(self, case):
        if not case["wire"].startswith("openai"):
            raise shared.Unsupported
        self.case = case
        address = {"base_url": case["url"], "api_key": "benchmark-key"}
        self.blocking = openai.OpenAI(**address)
        self.client = openai.AsyncOpenAI(**address, http_client=openai.DefaultAioHttpClient())

    def ask(self, prompt):
        messages = shared.chat_messages(self.case, prompt)
        return (
            self.blocking.chat.completions.create(model="small", messages=messages).choices[0].message.content
        )

    async def aask(self, prompt):
        if self.case["wire"] == "openai-responses":
            response = await self.client.responses.create(
                model="small", input=prompt, stream=self.case["stream"]
            )
            if not self.case["stream"]:
                return response.output_text
            return "".join(
                [event.delta async for event in response if event.type == "response.output_text.delta"]
            )
        chat = self.client.chat.completions
        request = {"model": "small", "messages": shared.chat_messages(self.case, prompt)}
        if self.case["stream"]:
            chunks = await chat.create(**request, stream=True, stream_options={"include_usage": True})
            return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks if chunk.choices])
        if self.case["answer"] == "schema":
            return (await chat.parse(**request, response_format=shared.verdict())).choices[0].message.parsed
        if self.case["answer"] == "tools":
            request["tools"] = [{"type": "function", "function": shared.TOOL}]
        while (message := (await chat.create(**request)).choices[0].message).tool_calls:
            call = message.tool_calls[0]
            result = shared.lookup(**json.loads(call.function.arguments))
            request["messages"] += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]
        return message.content

    async def arows(self, prompts):
        return await shared.in_parallel(self.aask, prompts, self.case["concurrency"])
