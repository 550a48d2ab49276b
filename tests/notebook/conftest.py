import pytest

from tests.kernel import Kernel


@pytest.fixture(scope="package")
def running_kernel():
    kernel = Kernel()
    yield kernel
    kernel.close()


@pytest.fixture
def kernel(running_kernel, server, home):
    """A kernel with a new session, no variables, and the stand-in as `lab/small`."""
    running_kernel.run(f"""
%reset -f
import os, llm_magic as llm, llm_magic.session.session
llm_magic.session.session.reset()
os.environ["LLM_MAGIC_HOME"] = {str(home)!r}
os.chdir({str(home.parent / "work")!r})
%reload_ext llm_magic
llm.provider("lab", "custom", base_url="{server.url}/v1", wire="openai-chat", api_key="lab-key-123")
%llm layer default lab/small --price 1,2
""")
    return running_kernel
