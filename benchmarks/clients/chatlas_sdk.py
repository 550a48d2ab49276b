"""chatlas. Each prompt gets a chat of its own on one shared connection, as its `parallel_chat` arranges."""

import chatlas
import shared


class Client:
    def __init__(self, case):
        self.case, url, key = case, case["url"], "benchmark-key"
        if case["wire"] == "openai-chat":
            chat = chatlas.ChatOpenAICompletions(model="small", base_url=url, api_key=key)
        elif case["wire"] == "openai-responses":
            chat = chatlas.ChatOpenAI(model="small", base_url=url, api_key=key)
        elif case["wire"] == "anthropic":
            chat = chatlas.ChatAnthropic(model="small", api_key=key, kwargs={"base_url": url})
        elif case["wire"] == "google":
            chat = chatlas.ChatGoogle(model="small", api_key=key, kwargs={"http_options": {"base_url": url}})
        else:
            raise shared.Unsupported
        self.provider = chat.provider

    def _start(self, prompt):
        chat = chatlas.Chat(self.provider)
        kinds = {"user": chatlas.UserTurn, "assistant": chatlas.AssistantTurn}
        chat.set_turns([kinds[turn["role"]](turn["content"]) for turn in shared.history(self.case["turns"])])
        if self.case["answer"] == "tools":
            chat.register_tool(shared.lookup)
        if self.case["table"]:
            prompt += shared.table(self.case["table"]).to_csv(index=False)
        return chat, [
            prompt,
            *(chatlas.content_image_url(shared.data_url(i)) for i in shared.images(self.case)),
        ]

    def ask(self, prompt):
        chat, parts = self._start(prompt)
        return chat.chat(*parts, echo="none", stream=False).get_content()

    async def aask(self, prompt):
        chat, parts = self._start(prompt)
        if self.case["answer"] == "schema":
            return await chat.chat_structured_async(*parts, data_model=shared.verdict())
        return await (await chat.chat_async(*parts, echo="none", stream=self.case["stream"])).get_content()

    async def arows(self, prompts):
        return await shared.in_parallel(self.aask, prompts, self.case["concurrency"])
