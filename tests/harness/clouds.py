"""Each cloud's side of a sign-in, on loopback: it issues credentials, and judges the tokens that a broker is shown."""

import base64
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import parse_qsl, urlsplit

from harness.app import Answer, App, Request
from harness.secure import BRIEF_LOGIN, SecretVolume, token
from harness.util import unique

REGION = "eu-west-1"
POD_ROLE = "arn:aws:iam::111122223333:role/pod"
OTHER_ROLE = "arn:aws:iam::444455556666:role/kafka-reader"


def decoded(part: str) -> str:
    assert "=" not in part, "base64 must have no padding"
    return base64.urlsafe_b64decode(part + "==").decode()


def as_json(value: object, status: int = 200) -> Answer:
    return Answer(status, {"content-type": "application/json"}, json.dumps(value).encode())


def fields(request: Request) -> dict[str, str]:
    return dict(parse_qsl(urlsplit(request.path).query) + parse_qsl(request.body.decode()))


class Cloud(ABC):
    """`sasl` and `env` are what a pod is given. While `refusal` is set, it is the answer to every request."""

    sasl: dict[str, str]
    env: dict[str, str]

    def __init__(self, make_app: Callable[..., App], directory: Path, user: str, **options: Any) -> None:
        self.user = user
        self.lifetime = 3600
        self.refusal: Answer | None = None
        self.server = make_app(lambda request: self.refusal or self.answer(request), **options)
        self.volume = SecretVolume(directory, {"token": unique("pod-token")})
        self.secrets = [self.pod_token]
        self.accepted: list[str] = []
        self.faults: list[str] = []

    @property
    def pod_token(self) -> str:
        return self.volume["token"].read_text()

    def judge(self, request: Request) -> Answer:
        value = request.body.decode()
        try:
            principal, expiry = self.check(value)
        except (AssertionError, KeyError, ValueError) as fault:
            self.faults.append(repr(fault))
            return Answer(401)
        self.accepted.append(value)
        now = time.time()
        # A client renews only once a second, and Kafka refuses a second login within one. So a session that ended with
        # a token of a few seconds would break, as no real one does.
        session_ends = expiry if expiry > now + 60 else now + BRIEF_LOGIN
        is_good = now < expiry + BRIEF_LOGIN
        return Answer(body=f"{principal} {int(session_ends * 1000)}".encode()) if is_good else Answer(401)

    @abstractmethod
    def answer(self, request: Request) -> Answer: ...

    @abstractmethod
    def check(self, value: str) -> tuple[str, float]:
        """The token's principal and expiry."""


def signed_url(value: str) -> tuple[str, dict[str, str]]:
    """An MSK token's address and parameters, without the name of the program that made it."""
    address, _, query = decoded(value).partition("?")
    parameters = dict(pair.split("=") for pair in query.split("&"))
    assert parameters.pop("User-Agent")
    return address, parameters


def signing_time(value: str) -> datetime:
    return datetime.strptime(signed_url(value)[1]["X-Amz-Date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)


class Aws(Cloud):
    """STS and the Pod Identity agent. Keys follow from the role and their expiry, so equal requests get equal keys."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        # Loading AWS's libraries takes seconds, which must not fall within a login.
        import_module("aws_msk_iam_sasl_signer.MSKAuthTokenProvider")
        self.sasl = {"mechanism": "AWS_MSK_IAM", "region": REGION}
        self.fixed_expiry: int | None = None
        self.changes_principal = False
        self.issued: dict[str, tuple[str, str | None, float]] = {"AKIAKEYS": ("secret/of+keys", None, 2e9)}
        common = {"AWS_ENDPOINT_URL_STS": self.server.origin, "AWS_EC2_METADATA_DISABLED": "true"}
        self.variables = {
            "keys": common | {"AWS_ACCESS_KEY_ID": "AKIAKEYS", "AWS_SECRET_ACCESS_KEY": "secret/of+keys"},
            "irsa": common | {"AWS_ROLE_ARN": POD_ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": str(self.volume["token"])},
            "pod-identity": common
            | {
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.server.origin}/v1/credentials",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(self.volume["token"]),
            },
        }
        self.env = self.variables["irsa"]

    def issue(self, role: str) -> dict[str, str]:
        expiry = self.fixed_expiry or int(time.time()) + self.lifetime
        name = f"ASIA{role.rpartition('/')[2].replace('-', '').upper()}{expiry}"
        secret, session = f"secret/of+{name}", f"session/of+{name}=="
        self.issued[name] = (secret, session, expiry)
        self.secrets += [secret, session]
        ends = datetime.fromtimestamp(expiry, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return {"AccessKeyId": name, "SecretAccessKey": secret, "SessionToken": session, "Expiration": ends}

    def answer(self, request: Request) -> Answer:
        if request.path == "/v1/credentials":
            if dict(request.headers).get("authorization") != self.pod_token:
                return Answer(401, body=b"unknown pod")
            keys = self.issue("agent")
            return as_json(keys | {"Token": keys["SessionToken"]})
        form = fields(request)
        action = form["Action"]
        known = self.is_signed(request) if action == "AssumeRole" else form["WebIdentityToken"] == self.pod_token
        if not known:
            return sts_error("AccessDenied", f"Not authorized to perform sts:{action}")
        elements = "".join(f"<{name}>{value}</{name}>" for name, value in self.issue(form["RoleArn"]).items())
        result = f"<{action}Result><Credentials>{elements}</Credentials></{action}Result>"
        return Answer(body=f"<{action}Response>{result}</{action}Response>".encode())

    def is_signed(self, request: Request) -> bool:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        headers = dict(request.headers)
        given = dict(part.strip().split("=") for part in headers["authorization"].partition(" ")[2].split(","))
        name, _, region, *_ = given["Credential"].split("/")
        secret, session, _ = self.issued[name]
        signed = {header: headers[header] for header in given["SignedHeaders"].split(";")}
        again = AWSRequest(request.method, self.server.origin + request.path, signed, request.body)
        again.context["timestamp"] = headers["x-amz-date"]
        signer = SigV4Auth(Credentials(name, secret), "sts", region)
        signature = signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again)
        return bool(signature == given["Signature"] and headers.get("x-amz-security-token") == session)

    def check(self, value: str) -> tuple[str, float]:
        from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token_from_credentials_provider
        from botocore.credentials import CredentialProvider, Credentials

        name = signed_url(value)[1]["X-Amz-Credential"].partition("%2F")[0]
        secret, session, expiry = self.issued[name]
        provider = CredentialProvider()
        provider.load = lambda: Credentials(name, secret, session)
        with patch("botocore.auth.get_current_datetime", return_value=signing_time(value)):
            expected, token_ends = generate_auth_token_from_credentials_provider(REGION, provider)
        assert signed_url(value) == signed_url(expected)
        return name if self.changes_principal else self.user, min(expiry, token_ends / 1000)


def sts_error(code: str, message: str) -> Answer:
    error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Answer(403, body=f"<ErrorResponse>{error}</ErrorResponse>".encode())


class Azure(Cloud):
    TENANT = "0f0f0f0f-1111-2222-3333-444444444444"

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.sasl = {"mechanism": "AZURE_WORKLOAD_IDENTITY"}
        self.env = {
            "AZURE_AUTHORITY_HOST": f"{self.server.origin}/",
            "AZURE_TENANT_ID": self.TENANT,
            "AZURE_CLIENT_ID": "a1a1a1a1-5555-6666-7777-888888888888",
            "AZURE_FEDERATED_TOKEN_FILE": str(self.volume["token"]),
        }
        self.issued: dict[str, float] = {}

    def answer(self, request: Request) -> Answer:
        assert (request.method, request.path) == ("POST", f"/{self.TENANT}/oauth2/v2.0/token")
        if fields(request)["client_assertion"] != self.pod_token:
            return as_json({"error": "invalid_client", "error_description": "AADSTS700024: expired assertion"}, 401)
        value = token(self.user, self.lifetime)
        self.issued[value] = int(time.time()) + self.lifetime
        self.secrets.append(value)
        return as_json({"token_type": "Bearer", "expires_in": self.lifetime, "access_token": value})

    def check(self, value: str) -> tuple[str, float]:
        return self.user, self.issued[value]


class Google(Cloud):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.sasl = {"mechanism": "GOOGLE_WORKLOAD_IDENTITY"}
        self.env = {"GCE_METADATA_HOST": f"127.0.0.1:{self.server.port}"}
        self.email = "orders@shop.iam.gserviceaccount.com"
        self.issued: dict[str, float] = {}

    def answer(self, request: Request) -> Answer:
        if dict(request.headers).get("metadata-flavor") != "Google":
            return Answer(403, body=b"Missing required header: Metadata-Flavor")
        what = request.path.removeprefix("/computeMetadata/v1/instance/service-accounts/default/")
        if what == "email":
            return Answer(body=self.email.encode())
        assert what == "token"
        value = unique("ya29.access")
        self.issued[value] = time.time() + self.lifetime
        self.secrets.append(value)
        return as_json({"access_token": value, "expires_in": self.lifetime, "token_type": "Bearer"})

    def check(self, value: str) -> tuple[str, float]:
        header, body, access = map(decoded, value.split("."))
        claims = json.loads(body)
        assert json.loads(header) == {"typ": "JWT", "alg": "GOOG_OAUTH2_TOKEN"}
        assert (claims["scope"], claims["sub"]) == ("kafka", self.email)
        assert claims["iat"] <= time.time() and claims["exp"] >= self.issued[access] - 1
        return self.user, self.issued[access]
