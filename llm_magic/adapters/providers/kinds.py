"""The kinds of provider, as data. A host that speaks OpenAI's wire is one row."""

from collections.abc import Mapping

from msgspec import Struct

from llm_magic.core.request import WireName

_OPENAI: tuple[WireName, ...] = ("openai-chat", "openai-responses")
_RATES = ("requests_per_minute", "tokens_per_minute")
_REMOTE = ("base_url", "key_env", "wire", "ca_cert", "verify", *_RATES, "max_response_bytes")


class Kind(Struct, frozen=True, kw_only=True):
    label: str
    # "module:Class" in this package, imported on first use.
    connection: str = "remote:Remote"
    # The ProviderConfig fields that it takes, beside `kind`.
    fields: tuple[str, ...] = _REMOTE
    # Conventional variables, the first that is set winning.
    key_envs: tuple[str, ...] = ()
    url_envs: tuple[str, ...] = ()
    url: str | None = None
    needs_key: bool = True
    default_model: str | None = None
    # The wire of a model that the catalog does not place.
    wire: WireName | None = "openai-chat"
    # The wires that it serves. None: any.
    wires: tuple[WireName, ...] | None = None
    # Its provider id in genai-prices.
    prices: str | None = None


# In the order in which a default provider is chosen.
KINDS: Mapping[str, Kind] = {
    "anthropic": Kind(
        label="Anthropic",
        key_envs=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        url_envs=("ANTHROPIC_BASE_URL",),
        url="https://api.anthropic.com",
        default_model="claude-sonnet-5-5",
        wire="anthropic",
        prices="anthropic",
    ),
    "openai": Kind(
        label="OpenAI",
        connection="direct:OpenAI",
        key_envs=("OPENAI_API_KEY",),
        url_envs=("OPENAI_BASE_URL",),
        url="https://api.openai.com/v1",
        default_model="gpt-6-luna",
        wire="openai-responses",
        prices="openai",
    ),
    "gemini": Kind(
        label="Gemini API",
        connection="direct:Gemini",
        key_envs=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        url_envs=("GOOGLE_GEMINI_BASE_URL",),
        url="https://generativelanguage.googleapis.com",
        default_model="gemini-3.8-flash",
        wire="google",
        prices="google",
    ),
    "openrouter": Kind(
        label="OpenRouter",
        connection="gateways:OpenRouter",
        key_envs=("OPENROUTER_API_KEY",),
        url="https://openrouter.ai/api/v1",
        default_model="openai/gpt-6-luna",
        prices="openrouter",
    ),
    "groq": Kind(
        label="Groq",
        key_envs=("GROQ_API_KEY",),
        url="https://api.groq.com/openai/v1",
        default_model="openai/gpt-oss-120b",
        prices="groq",
    ),
    "mistral": Kind(
        label="Mistral",
        key_envs=("MISTRAL_API_KEY",),
        url="https://api.mistral.ai/v1",
        default_model="mistral-small-latest",
        prices="mistral",
    ),
    "deepseek": Kind(
        label="DeepSeek",
        key_envs=("DEEPSEEK_API_KEY",),
        url="https://api.deepseek.com",
        default_model="deepseek-flash",
        prices="deepseek",
    ),
    "bedrock": Kind(
        label="Amazon Bedrock",
        connection="bedrock:Bedrock",
        fields=("region", "aws_profile", *_REMOTE),
        key_envs=("AWS_BEARER_TOKEN_BEDROCK",),
        url_envs=("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL"),
        needs_key=False,
        default_model="global.anthropic.claude-sonnet-5-5",
        wire=None,
        wires=("anthropic", "converse", *_OPENAI),
        prices="aws",
    ),
    "vertex": Kind(
        label="Google Vertex AI",
        connection="vertex:Vertex",
        fields=("project", "location", "endpoint_id", "credentials_file", *_REMOTE),
        url_envs=("GOOGLE_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"),
        needs_key=False,
        default_model="gemini-3.8-flash",
        wire=None,
        wires=("google", "anthropic", *_OPENAI),
        prices="google",
    ),
    "azure": Kind(
        label="Azure OpenAI",
        connection="azure:AzureOpenAI",
        fields=("api_version", "chat_deployment", "responses_deployment", "auth", *_REMOTE),
        key_envs=("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY"),
        url_envs=("AZURE_OPENAI_ENDPOINT",),
        needs_key=False,
        wires=("anthropic", *_OPENAI),
        prices="azure",
    ),
    "foundry": Kind(
        label="Microsoft Foundry",
        connection="azure:Foundry",
        fields=("resource", "auth", *_REMOTE),
        key_envs=("ANTHROPIC_FOUNDRY_API_KEY",),
        url_envs=("ANTHROPIC_FOUNDRY_BASE_URL",),
        needs_key=False,
        wire=None,
        wires=("anthropic", *_OPENAI),
        prices="azure",
    ),
    "ollama": Kind(
        label="Ollama",
        connection="ollama:Ollama",
        fields=("num_ctx", *_REMOTE),
        key_envs=("OLLAMA_API_KEY",),
        url_envs=("OLLAMA_HOST",),
        url="http://127.0.0.1:11434",
        needs_key=False,
        wire="ollama",
    ),
    "litellm": Kind(
        label="LiteLLM proxy",
        connection="gateways:LiteLLM",
        key_envs=("LITELLM_PROXY_API_KEY",),
        url_envs=("LITELLM_PROXY_API_BASE",),
        url="http://127.0.0.1:4000",
        needs_key=False,
    ),
    "openai_compatible": Kind(
        label="OpenAI-compatible server",
        connection="gateways:Compatible",
        key_envs=("LLM_API_KEY",),
        url_envs=("OPENAI_COMPATIBLE_BASE_URL", "LLM_BASE_URL"),
        needs_key=False,
    ),
    "custom": Kind(
        label="Custom endpoint",
        connection="direct:Custom",
        fields=(*_REMOTE, "auth", "auth_header", "chat_path", "responses_path"),
        needs_key=False,
    ),
    "local": Kind(
        label="Embedded model",
        connection="local:Local",
        fields=_RATES,
        needs_key=False,
        default_model="HuggingFaceTB/SmolLM2-360M-Instruct",
        wires=("openai-chat",),
    ),
}
