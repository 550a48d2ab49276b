"""llm_magic, with its ledger, replay store and default budget on."""

import shared

import llm_magic as llm

MODEL = "lab/small"


class Client:
    def __init__(self, case):
        self.case = case
        llm.provider("lab", "custom", base_url=case["url"], wire=case["wire"], api_key="benchmark-key")
        llm.layer("default", MODEL, price=(0.001, 0.001), max_input_tokens=10**7)
        self.options = {"stream": case["stream"]}
        if case["answer"] == "schema":
            self.options["schema"] = shared.verdict()
        if case["answer"] == "tools":
            self.options["tools"] = [shared.lookup]
        if case["turns"]:
            self.options["messages"] = shared.history(case["turns"])
        if case["images"] or case["table"]:
            self.options["attach"] = shared.images(case) or [shared.table(case["table"])]

    def ask(self, prompt):
        return llm.ask(prompt, **self.options).text

    async def aask(self, prompt):
        return (await llm.aask(prompt, **self.options)).text

    def rows(self, prompts):
        return self._checked(
            llm.each(prompts, "{item}", concurrency=self.case["concurrency"], **self.options)
        )

    async def arows(self, prompts):
        out = await llm.aeach(prompts, "{item}", concurrency=self.case["concurrency"], **self.options)
        return self._checked(out)

    def _checked(self, out):
        assert out.llm_error.isna().all(), out.llm_error.dropna().iloc[0]
        return out.iloc[:, 0].tolist()
