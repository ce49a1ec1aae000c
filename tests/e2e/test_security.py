"""API keys, TLS to clients, and mutual TLS to workers."""

import http.client
import json
import socket
import ssl
from contextlib import closing

import grpc
import pytest
from certificates import Identity, openssl
from programs import (
    COMPLETIONS,
    FREE_PORTS,
    PATIENCE,
    Server,
    read_events,
    refusal,
    run,
    start_router,
    start_worker,
    wait_until,
)
from scripted_worker import says
from stubs import inference as pb
from stubs import inference_grpc, worker_grpc
from stubs import worker as worker_pb

HI = pb.CompleteRequest(prompts=[{"text": "hi"}])
LOOPBACK = "DNS:localhost,IP:127.0.0.1"


def admits(router, key):
    """Whether both protocols take the key. They must agree."""
    status = router.request("GET", "/v1/models", None, {"Authorization": f"Bearer {key}"}).status
    try:
        router.inference.Complete(HI, metadata=[("authorization", f"Bearer {key}")])
    except grpc.RpcError as error:
        assert (status, error.code()) == (401, grpc.StatusCode.UNAUTHENTICATED)
        return False
    assert status == 200
    return True


def router_refusal(*flags, env=None):
    arguments = ["--workers", "127.0.0.1:1", *FREE_PORTS, *flags]
    return refusal(*arguments, program="sluice-router", env=env)


def test_keys_of_flags_and_a_file_all_count(route, worker, tmp_path):
    (tmp_path / "keys").write_bytes(
        b"\xef\xbb\xbffirst\r\n# caf\xc3\xa9\r\n\r\n  sk-a+b/c=\t\rlast"
    )
    router = route([worker], "--api-key=a,b", "--api-key=[c]", "--api-key-file", tmp_path / "keys")
    assert all(admits(router, key) for key in ["a,b", "[c]", "first", "sk-a+b/c=", "last"])
    assert not any(admits(router, key) for key in ["a", "c", "#", "# caf", "firs", "First", ""])


def test_a_key_file_as_powershell_saves_it(route, worker, tmp_path):
    (tmp_path / "keys").write_bytes("one\r\n\r\ntwo\r\n".encode("utf-16"))
    router = route([worker], "--api-key-file", tmp_path / "keys")
    assert [admits(router, key) for key in ["one", "two", "o"]] == [True, True, False]


def test_keys_from_a_config_file_and_from_a_variable(route, worker, tmp_path):
    (tmp_path / "config.yaml").write_text("api-key: [one, two]\n")
    router = route([worker], "--config", tmp_path / "config.yaml")
    assert [admits(router, key) for key in ["one", "two", "three"]] == [True, True, False]
    router = route([worker], env={"SLUICE_API_KEY": "from-a-secret\n"})
    assert [admits(router, key) for key in ["from-a-secret", "one"]] == [True, False]


def test_a_key_before_the_model_does_not_swallow_it(tiny_model):
    with Server("sluice", "serve", "--api-key", "k", tiny_model, *FREE_PORTS) as server:
        assert [admits(server, key) for key in ["k", str(tiny_model)]] == [True, False]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "holds no key"),
        (b"\n# s3cret\n", "holds no key"),
        (b"good\ns3cret # the web team's\n", "line 2"),
        (b"s3cret,other\n", "comma"),
        (b'"s3cret"\n', "quote"),
        ("s3cret\n".encode("utf-16-le"), "UTF-16"),
    ],
)
def test_a_doubtful_key_file_is_refused_without_quoting_it(tmp_path, contents, cause):
    (tmp_path / "keys").write_bytes(contents)
    said = router_refusal("--api-key-file", tmp_path / "keys")
    assert "--api-key-file" in said and cause in said and "s3cret" not in said


def test_no_mistake_turns_the_key_or_tls_off(tmp_path):
    assert "missing" in router_refusal("--api-key-file", tmp_path / "missing")
    assert "blank" in router_refusal(env={"SLUICE_API_KEY": " \n"})
    assert "several lines" in router_refusal(env={"SLUICE_API_KEY": "one\ntwo"})
    for flag in ["--api-key", "--api-key-file", "--ssl-certfile", "--worker-ssl-ca-certs"]:
        assert f"{flag}: the value is empty" in router_refusal(flag, "")


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Identity.create(tmp_path_factory.mktemp("certificates") / "authority")


@pytest.fixture(scope="module")
def server_identity(authority):
    return authority.issue("server", LOOPBACK)


@pytest.fixture(scope="module")
def client_identity(authority):
    return authority.issue("client", "DNS:client.test")


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    """With the right names, from another authority."""
    other = Identity.create(tmp_path_factory.mktemp("certificates") / "authority")
    return other.issue("stranger", LOOPBACK)


class TlsClient:
    def __init__(self, server, authority, identity=None):
        self.server = server
        self.context = ssl.create_default_context(cafile=authority.certificate)
        self.context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        own = []
        if identity:
            self.context.load_cert_chain(identity.certificate, identity.key)
            own = [identity.key.read_bytes(), identity.certificate.read_bytes()]
        credentials = grpc.ssl_channel_credentials(authority.certificate.read_bytes(), *own)
        options = [("grpc.enable_http_proxy", 0)]
        self.channel = grpc.secure_channel(server.grpc_address, credentials, options)

    def connect(self):
        address = self.server.http_address
        return closing(http.client.HTTPSConnection(address, context=self.context, timeout=PATIENCE))

    def health(self):
        with self.connect() as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status

    def complete_over_grpc(self):
        return inference_grpc.InferenceStub(self.channel).Complete(HI).choices[0].text


@pytest.fixture
def secure_route(cleanup, worker, authority, client_identity):
    """secure_route(*flags) gives a client of a router over `worker`, once that is ready."""

    def start(*flags):
        router = cleanup.enter_context(start_router([worker.address], *flags))
        client = TlsClient(router, authority, client_identity)
        wait_until(lambda: client.health() == 200, "the router is ready")
        return client

    return start


def test_tls_on_both_ports(secure_route, worker, server_identity):
    client = secure_route(*server_identity.flags())
    assert "https://" in client.server.banner and "grpcs://" in client.server.banner
    assert client.complete_over_grpc() == "ok"
    worker.script = says("x" * 1500)
    # Each way, far more than a TLS record or a socket's buffer holds.
    body = {"prompt": "hi", "stream": True, "logprobs": 1, "n": 4, "user": "u" * (4 << 20)}
    with client.connect() as connection:
        for _ in range(2):
            connection.request("POST", COMPLETIONS, json.dumps(body))
            *chunks, _ = read_events(connection.getresponse())
            assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == "x" * 6000


def test_a_tls_client_that_leaves_cancels_its_request(secure_route, worker, server_identity):
    worker.hang_after("a")
    with secure_route(*server_identity.flags()).connect() as connection:
        connection.request("POST", COMPLETIONS, json.dumps({"prompt": "hi"}))
        wait_until(lambda: worker.requests, "the request has arrived")
    wait_until(lambda: worker.cancelled == 1, "the worker's call is cancelled")


def test_plain_clients_of_a_tls_port_are_refused(secure_route, worker, server_identity):
    client = secure_route(*server_identity.flags())
    reply = client.server.get("/health")
    assert reply.status == 400 and "https://" in reply.error["message"]
    with pytest.raises(grpc.RpcError):
        client.server.inference.Complete(HI)
    with client.server.socket() as silent:
        silent.sendall(b"\x16\x03\x01")  # A handshake that never goes on holds up nobody.
        assert client.health() == 200
    assert worker.requests == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_chain_and_an_rsa_key_in_one_file(secure_route, authority, tmp_path, encoding):
    middle = authority.sign("middle", "basicConstraints=CA:TRUE")
    leaf = middle.issue("leaf", LOOPBACK, key=("-newkey", "rsa:2048"))
    files = [leaf.key, leaf.certificate, middle.certificate]
    pem = "".join(f"\ufeff{path.read_text()}\n" for path in files)  # Each as Windows saved it.
    (tmp_path / "all.pem").write_bytes(pem.replace("\n", "\r\n").encode(encoding))
    assert secure_route("--ssl-certfile", tmp_path / "all.pem").complete_over_grpc() == "ok"


def test_client_certificates(secure_route, authority, server_identity, stranger):
    client = secure_route(*server_identity.flags(), "--ssl-ca-certs", authority.certificate)
    assert client.complete_over_grpc() == "ok"
    for identity in [None, stranger]:
        refused = TlsClient(client.server, authority, identity)
        with pytest.raises(OSError):
            refused.health()
        with pytest.raises(grpc.RpcError):
            refused.complete_over_grpc()


def test_a_client_may_resume_its_session(secure_route, authority, server_identity):
    client = secure_route(*server_identity.flags(), "--ssl-ca-certs", authority.certificate)
    session = None
    for resumed in [False, True]:
        plain: socket.socket = client.server.socket()
        with client.context.wrap_socket(plain, server_hostname="localhost", session=session) as tls:
            tls.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            assert tls.makefile("rb").read().startswith(b"HTTP/1.1 200")
            assert tls.session_reused == resumed
            session = tls.session


@pytest.mark.parametrize("prefix", ["--ssl-", "--worker-ssl-"])
def test_bad_certificates_and_keys_are_named(tmp_path, server_identity, stranger, prefix):
    certificate, key = server_identity.certificate, server_identity.key
    encrypted, legacy, der, cut = (
        tmp_path / name for name in ["encrypted", "legacy", "der", "cut"]
    )
    openssl("pkey", "-in", key, "-out", encrypted, "-aes128", "-passout", "pass:word")
    openssl("ec", "-in", key, "-out", legacy, "-aes128", "-passout", "pass:word")
    openssl("x509", "-in", certificate, "-out", der, "-outform", "DER")
    cut.write_bytes(certificate.read_bytes()[:200])
    for certfile, keyfile, flag, cause in [
        (tmp_path / "missing", key, "certfile", "missing"),
        (certificate, tmp_path / "missing", "keyfile", "missing"),
        (key, certificate, "certfile", "swapped"),
        (certificate, certificate, "keyfile", "holds no private key"),
        (certificate, encrypted, "keyfile", "encrypted key"),
        (certificate, legacy, "keyfile", "encrypted key"),
        (certificate, stranger.key, "keyfile", "is not the key of"),
        (der, key, "certfile", "not PEM"),
        (cut, key, "certfile", "damaged"),
    ]:
        said = router_refusal(*Identity(certfile, keyfile).flags(prefix))
        assert f"{prefix}{flag}: " in said and cause in said, said
    assert f"{prefix}keyfile" in router_refusal(f"{prefix}certfile", certificate)
    assert f"needs {prefix}certfile" in router_refusal(f"{prefix}keyfile", key)
    said = router_refusal(*server_identity.flags(prefix), f"{prefix}ca-certs", key)
    assert f"{prefix}ca-certs: " in said and "no certificate" in said


def test_an_authority_alone_does_not_start_a_server(authority):
    assert "needs --ssl-certfile" in router_refusal("--ssl-ca-certs", authority.certificate)


@pytest.mark.parametrize("scheme", ["https", "grpcs"])
def test_bench_reaches_a_tls_server(
    secure_route, authority, server_identity, client_identity, scheme
):
    flags = ["--ssl-ca-certs", authority.certificate]
    router = secure_route(*server_identity.flags(), *flags, "--api-key", "k").server
    address = router.http_address if scheme == "https" else router.grpc_address
    bench = ["bench", f"--url={scheme}://{address}", "--api-key=k", *client_identity.flags()]
    bench += ["--num-prompts=2", "--input-len=4", "--output-len=2", "--vocab-size=100"]
    done = run("sluice", *bench, *flags)
    assert done.returncode == 0, done.stderr
    assert run("sluice", *bench).returncode == 1  # It does not trust the server unless told to.


@pytest.fixture(scope="module")
def guarded_worker(tiny_model, authority):
    """Its certificate holds a service's name and no address."""
    flags = authority.issue("worker", "DNS:workers.test").flags()
    with start_worker(tiny_model, *flags, "--ssl-ca-certs", authority.certificate) as worker:
        yield worker


def test_mutual_tls_to_a_worker_that_dns_finds(guarded_worker, authority, client_identity):
    port = guarded_worker.grpc_address.rsplit(":")[1]
    flags = ["--worker-ssl-ca-certs", authority.certificate, "--worker-ssl-name", "workers.test"]
    flags += [*client_identity.flags("--worker-ssl-"), *FREE_PORTS]
    with Server("sluice-router", "--workers-dns", f"localhost:{port}", *flags) as router:
        wait_until(lambda: router.get("/health").status == 200, "the worker is found")
        reply = router.complete(prompt="hi", max_tokens=3, ignore_eos=True)
        assert reply["usage"]["completion_tokens"] == 3


def test_a_worker_refuses_callers_without_a_good_certificate(guarded_worker, authority, stranger):
    tls = [TlsClient(guarded_worker, authority, own).channel for own in [None, stranger]]
    for channel in [guarded_worker.channel, *tls]:
        with pytest.raises(grpc.RpcError):
            worker_grpc.WorkerStub(channel).Load(worker_pb.LoadRequest())


def expect_problem(worker_address, flags, cause):
    with start_router([worker_address], *flags, "--admin-port=0") as router:
        admin = http.client.HTTPConnection(router.banner.split("//")[-1].strip(), timeout=PATIENCE)

        def problems():
            admin.request("GET", "/workers")
            return [worker["problem"] for worker in json.load(admin.getresponse())["workers"]]

        wait_until(lambda: cause in str(problems()), "the router names the cause")
        assert router.get("/health").status == 503


@pytest.mark.parametrize("fault", ["name", "no name", "authority"])
def test_a_router_refuses_a_worker_that_it_cannot_verify(
    guarded_worker, authority, client_identity, stranger, fault
):
    trusted = stranger.certificate if fault == "authority" else authority.certificate
    names = {"name": ["--worker-ssl-name=other.test"], "no name": []}
    flags = ["--worker-ssl-ca-certs", trusted, *client_identity.flags("--worker-ssl-")]
    flags += names.get(fault, ["--worker-ssl-name=workers.test"])
    cause = "certificate verify failed" if fault == "authority" else "is not in peer certificate"
    expect_problem(guarded_worker.grpc_address, flags, cause)


def test_a_router_that_a_worker_turns_away_names_the_flags(guarded_worker, authority):
    expect_problem(guarded_worker.grpc_address, [], "--worker-ssl-ca-certs")
    flags = ["--worker-ssl-ca-certs", authority.certificate, "--worker-ssl-name=workers.test"]
    expect_problem(guarded_worker.grpc_address, flags, "--worker-ssl-certfile")


def test_a_port_that_is_no_workers_is_named_as_such(guarded_worker):
    with start_router([guarded_worker.grpc_address]) as other_router:
        expect_problem(other_router.grpc_address, [], "not a worker's")
