import json
import os
import ssl
import time
from types import SimpleNamespace

import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

import llm_magic as llm
from tests.standin import StandIn

_AMBIENT = ("AWS_", "GOOGLE_", "AZURE_", "ANTHROPIC_", "OPENAI_", "CLOUD_ML_", "CLOUDSDK_")


@pytest.fixture(autouse=True)
def env(home, monkeypatch, tmp_path):
    """Hides this machine's cloud credentials, proxies and metadata service. Call it to set variables."""

    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    for name in list(os.environ):
        if name.startswith(_AMBIENT) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    set_variables(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=str(tmp_path / "aws-config"),
        AWS_SHARED_CREDENTIALS_FILE=str(tmp_path / "aws-credentials"),
        AZURE_TOKEN_CREDENTIALS="EnvironmentCredential",
        GOOGLE_APPLICATION_CREDENTIALS=str(tmp_path / "google.json"),
    )
    llm.layer("default", retries=0)
    return set_variables


@pytest.fixture(scope="session")
def ca():
    return trustme.CA()


@pytest.fixture
def secure(ca):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1", "0.0.0.0").configure_cert(context)
    with StandIn(ssl=context) as stand_in:
        yield stand_in


@pytest.fixture
def aws(env):
    """Temporary credentials in the environment."""
    keys = SimpleNamespace(
        id="ASIACANARY0123456789", secret="CANARY/secret+0123", token="CANARY/session+0123="
    )
    env(AWS_ACCESS_KEY_ID=keys.id, AWS_SECRET_ACCESS_KEY=keys.secret, AWS_SESSION_TOKEN=keys.token)
    env(AWS_REGION="eu-west-1")
    return keys


@pytest.fixture(scope="session")
def private_key():
    return rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


@pytest.fixture
def google(tmp_path, private_key):
    """A service account as the default credentials, with a token service of its own."""
    with StandIn() as service:
        service.lifetime = 3600
        service.routes["/token"] = lambda seen: {
            "access_token": f"ya29.CANARY-{len(service.lookups)}",
            "expires_in": service.lifetime,
        }
        account = {
            "type": "service_account",
            "project_id": "own-project",
            "client_email": "notebook@own-project.example",
            "private_key": private_key.decode(),
            "token_uri": f"{service.url}/token",
        }
        service.account = tmp_path / "google.json"
        service.account.write_text(json.dumps(account, indent=2))
        yield service


@pytest.fixture
def entra(env, tmp_path):
    """An `az` program that hands out a token. It gives the file in which its arguments are kept."""
    calls, program = tmp_path / "az-calls", tmp_path / "bin/az"
    token = json.dumps({"accessToken": "CANARY-entra-0123", "expires_on": int(time.time()) + 3600})
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\necho \"$@\" >> '{calls}'\necho '{token}'\n")
    program.chmod(0o755)
    env(
        AZURE_TOKEN_CREDENTIALS="AzureCliCredential", PATH=f"{program.parent}{os.pathsep}{os.environ['PATH']}"
    )
    return calls
