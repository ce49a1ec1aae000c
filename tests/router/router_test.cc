// What the end-to-end tests cannot reach from outside.

#include "router/router.h"

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <future>
#include <new>
#include <string>
#include <vector>

#include "engine/text/synthetic_vocabulary.h"
#include "net/http/http_server.h"
#include "router/exposition.h"
#include "router/generation/choice_builder.h"
#include "router/generation/guarded.h"
#include "router/generation/service.h"
#include "router/pool/catalog.h"
#include "router/tools/grammar_parts.h"
#include "tests/support/caps.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_files.h"

namespace sluice {
namespace {

using std::chrono::milliseconds;
using test::FailsWith;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;

// A TCP client on loopback.
class Client {
 public:
  explicit Client(int port) {
    const sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
  }
  ~Client() { close(socket_); }

  Client& Send(const std::string& bytes) {
    EXPECT_EQ(send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
    return *this;
  }

  bool HearsWithin(milliseconds time) {
    pollfd wanted = {socket_, POLLIN, 0};
    return poll(&wanted, 1, static_cast<int>(time.count())) == 1;
  }

  // Fewer if the server closes the connection first.
  std::string Read(size_t bytes = SIZE_MAX) {
    std::string received;
    for (char byte = 0; received.size() < bytes && HearsWithin(milliseconds(60'000));) {
      if (read(socket_, &byte, 1) != 1) return received;
      received += byte;
    }
    EXPECT_EQ(received.size(), bytes) << "the server fell silent";
    return received;
  }

 private:
  const int socket_ = socket(AF_INET, SOCK_STREAM, 0);
};

TEST(MergeExpositions, GivesEachFamilyOnceWithEveryReplicasSamples) {
  const std::vector<std::string> texts = {
      "# HELP a Some.\n# TYPE a counter\na 1\n"
      "# TYPE b histogram\nb_bucket{le=\"+Inf\"} 2\nb_count{} 2\n",
      "",
      "# TYPE b histogram\nb_count 3\n\n# a remark\n"
      "# HELP a Some.\n# TYPE a counter\na{why=\"x {y} z\"} 4"};
  EXPECT_EQ(MergeExpositions(texts), R"(# HELP a Some.
# TYPE a counter
a{replica="0"} 1
a{replica="2",why="x {y} z"} 4
# TYPE b histogram
b_bucket{replica="0",le="+Inf"} 2
b_count{replica="0"} 2
b_count{replica="2"} 3
)");
}

TEST(ChoiceBuilder, RestartsFromItsTokenLogAndScoresThePromptOnce) {
  auto text = std::make_shared<ModelText>();
  ASSERT_OK_AND_ASSIGN(text->tokenizer, Tokenizer::FromJson(SyntheticTokenizerJson(300, {})));
  const ValidRequest request = {.model = std::make_shared<ServedModel>(ServedModel{.text = text}),
                                .prompts = {{.ids = {10, 11, 12}, .max_tokens = 9}},
                                .logprobs = 0,
                                .echo = true};
  ChoiceBuilder builder(request, 0);
  EXPECT_FALSE(builder.Add({.prompt_scores = {{11, -1}}}).has_value());

  EXPECT_EQ(builder.Restart().prompt_logprobs, 0);
  const auto part = builder.Add({.prompt_scores = {{11, -1}, {12, -2}}, .tokens = {{13}, {14}}});
  std::vector<TokenId> scored;
  for (const ChoiceToken& token : part.value().logprobs) scored.push_back(token.score.id);
  EXPECT_THAT(scored, ElementsAre(10, 11, 12, 13, 14));

  const SequenceSpec rest = builder.Restart();
  EXPECT_EQ(std::vector(rest.output_ids.begin(), rest.output_ids.end()), std::vector({13, 14}));
  EXPECT_EQ(rest.prompt_logprobs, std::nullopt);
}

TEST(Catalog, IsReadyOnceEveryWorkerIsUpAndReportsBrokenText) {
  const Catalog::Entry up = {std::make_shared<ServedModel>(ServedModel{.names = {"m"}}), true};
  Catalog catalog;
  EXPECT_TRUE(absl::IsDeadlineExceeded(catalog.WaitUntilAllUp({})));
  catalog.Publish({up, {}});
  EXPECT_TRUE(absl::IsDeadlineExceeded(catalog.WaitUntilAllUp({})));
  catalog.Publish({up, up});
  ASSERT_OK(catalog.WaitUntilAllUp({}));
  catalog.Publish({{}, {.text_status = absl::InvalidArgumentError("bad tokenizer")}});
  EXPECT_THAT(catalog.WaitUntilAllUp({}), FailsWith("bad tokenizer"));
}

TEST(Router, TakesNewWorkerListsAndStopsWhileProbing) {
  ASSERT_OK_AND_ASSIGN(const auto router, Router::Start({.port = 0, .grpc_port = 0}));
  // Its own ports answer, but not as workers.
  const std::string grpc = "127.0.0.1:" + std::to_string(router->grpc_port());
  const std::string http = "127.0.0.1:" + std::to_string(router->http_port());
  router->SetWorkers({grpc});
  router->SetWorkers({http, grpc});
  router->SetWorkers({http});
  EXPECT_TRUE(absl::IsDeadlineExceeded(router->WaitUntilReady(milliseconds(50))));
}

TEST(Router, SendsIdleGrpcClientsAway) {
  using namespace std::string_literals;
  constexpr char kGoaway = 7;
  ASSERT_OK_AND_ASSIGN(
      const auto router,
      Router::Start({.port = 0, .grpc_port = 0, .idle_timeout = milliseconds(300)}));
  Client silent(router->grpc_port());
  Client idle(router->grpc_port());
  idle.Send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"s);  // With empty SETTINGS.
  std::string frame = idle.Read(9);
  for (; frame.size() == 9 && frame[3] != kGoaway; frame = idle.Read(9)) {
    idle.Read(static_cast<unsigned char>(frame[2]));
  }
  EXPECT_EQ(frame.size(), 9);
  silent.Read();  // Fails unless it is closed.
}

TEST(Router, ClosesATlsHandshakeThatStalls) {
  const test::TempDir folder;
  const std::string pem = folder.path() / "server.pem";
  const std::string command =
      "openssl req -x509 -noenc -subj /CN=a -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout - "
      "2>/dev/null >'" +
      pem + "'";
  ASSERT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor)
  ASSERT_OK_AND_ASSIGN(
      const auto router,
      Router::Start({.port = 0, .grpc_port = 0, .tls = {pem}, .idle_timeout = milliseconds(200)}));
  Client http(router->http_port());
  Client grpc(router->grpc_port());
  for (Client* client : {&http, &grpc}) client->Send("\x16\x03\x01");
  EXPECT_EQ(http.Read() + grpc.Read(), "");
}

TEST(Validator, CountsWhatEachChoiceTakesToItsWorker) {
  test::UnderCaps({}, [] {
    const auto text = std::make_shared<ModelText>();
    ASSERT_OK_AND_ASSIGN(text->tokenizer, Tokenizer::FromJson(SyntheticTokenizerJson(300, {})));
    const ServedModel model = {.names = {"m"},
                               .max_model_len = 1 << 20,
                               .vocab_size = 300,
                               .text = text,
                               .enforces_grammars = true};
    Catalog catalog;
    catalog.Publish({{std::make_shared<ServedModel>(model), true}});
    const auto check = [&](GenerationRequest request, size_t prompts, size_t tokens) {
      request.prompt.input = std::vector<Prompt>(prompts, std::vector<TokenId>(tokens));
      request.n = 128;
      return Validator(catalog, {}).Validate(std::move(request)).status();
    };
    const auto biases = [](size_t count) {
      return GenerationRequest{.logit_bias = std::vector<std::pair<TokenId, float>>(count)};
    };
    const auto labels = [](size_t bytes) {
      const Grammar one = {.kind = Grammar::Kind::kOneOf,
                           .parts = {grammar_parts::Text(std::string(bytes, 'a'))}};
      return GenerationRequest{.answer = {.format = OutputFormat{"guided_choice", one}}};
    };
    ASSERT_OK(check({}, 1, 131'072));
    EXPECT_THAT(check({}, 1, 131'073), FailsWith("the limit is 16777216"));
    ASSERT_OK(check({.echo = true, .logprobs = 15}, 8, 512));
    EXPECT_THAT(check({.echo = true, .logprobs = 15}, 8, 513), FailsWith("the limit is 8388608"));
    ASSERT_OK(check(biases(4096), 8, 1));
    EXPECT_THAT(check(biases(4097), 8, 1), FailsWith("the limit is 4194304"));
    ASSERT_OK(check({.stop = {std::string(2048, 'x')}}, 8, 1));
    EXPECT_THAT(check({.stop = {std::string(2049, 'x')}}, 8, 1), FailsWith("the limit is 2097152"));
    ASSERT_OK(check(labels(262'144 - 64), 8, 1));
    EXPECT_THAT(check(labels(262'145 - 64), 8, 1), FailsWith("the limit is 268435456"));
  });
}

TEST(Service, BoundsTheTextTasksAndFailsOneThatThrows) {
  EventLoop loop(1);
  EventLoop text_thread(1);
  RouterMetrics metrics;
  WorkerPool pool(loop, text_thread, {}, nullptr, "", [](bool) {});
  Service service(loop, text_thread, pool, metrics, {});
  std::promise<void> go;
  text_thread.Post([started = go.get_future().share()] { started.wait(); });
  std::vector<absl::Status> failures;
  const auto note = [&](const absl::Status& status) { failures.push_back(status); };
  service.RunOnTextThread([]() -> absl::Status { throw std::bad_alloc(); }, note);
  for (int i = 0; i < 16'384; ++i) service.RunOnTextThread(absl::OkStatus, note);
  go.set_value();
  text_thread.Join();
  loop.Call([&] { pool.Shutdown(); });
  loop.Join();
  EXPECT_THAT(failures, ElementsAre(FailsWith("limit of 16384"), FailsWith("bad_alloc")));
}

TEST(GuardedSink, EndsWithOneErrorWhereItsSinkThrows) {
  struct Thrower : ReplySink {
    void OnStreamPart(const ReplyHeader&, const Choice&) override { throw std::bad_alloc(); }
    void OnReply(const ReplyHeader&, const std::vector<Choice>&, const Usage&) override {
      throw std::bad_alloc();
    }
    void OnError(const absl::Status& status) override { errors += absl::IsInternal(status); }
    int errors = 0;
  };
  const auto sink = std::make_shared<Thrower>();
  GuardedSink(sink).OnReply({}, {}, {});
  EXPECT_EQ(sink->errors, 1);

  GuardedSink stream(sink);
  int breaks = 0;
  stream.OnBrokenStream([&](const absl::Status&) { ++breaks; });
  stream.OnStreamPart({}, {});
  stream.OnStreamPart({}, {});
  stream.OnStreamEnd({}, {});
  EXPECT_EQ(breaks, 1);
  EXPECT_EQ(sink->errors, 2);
}

// A server with a short idle timeout, whose answers take several times as long.
class ImpatientServer : public ::testing::Test, public HttpHandler {
 protected:
  static constexpr milliseconds kIdleTimeout{200};

  void SetUp() override {
    ASSERT_OK_AND_ASSIGN(server_, HttpServer::Listen({"127.0.0.1", 0, kIdleTimeout}, loop_, *this));
  }

  void TearDown() override {
    loop_.Call([this] { server_->Stop(); });
    loop_.Join();
  }

  void Handle(HttpRequest request, std::shared_ptr<HttpResponder> responder) override {
    if (request.path == "/throw") throw std::bad_alloc();
    if (request.path == "/flood") return Flood(std::stoull(request.body), *responder);
    timer_.Start(3 * kIdleTimeout, [responder] { responder->Send({.body = "late"}); });
  }

  HttpResponse Refusal(int status, std::string_view message) const override {
    return {status, {}, std::string(message)};
  }

  int port() const { return server_->port(); }

  // All that comes back until the server closes the connection.
  std::string Exchange(const std::string& sent) const { return Client(port()).Send(sent).Read(); }

 private:
  // Nothing leaves until this task of the loop ends, so all is unsent at the last write.
  static void Flood(size_t bytes, HttpResponder& responder) {
    responder.StartStream({});
    responder.Write(std::string(bytes, 'x'));
    responder.Write("last");
    responder.End();
  }

  EventLoop loop_{1};
  Timer timer_{loop_};
  std::unique_ptr<HttpServer> server_;
};

TEST_F(ImpatientServer, CutsAStreamOnlyPastTheLimitOfUnsentBytes) {
  const std::string head = "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n";
  const auto start_of_flood = [&](size_t unsent) {
    Client client(port());
    client.Send(Message("PUT /flood HTTP/1.0\r\nContent-Length: 8\r\n\r\n", unsent - head.size()));
    return client.Read(head.size() + 1);
  };
  EXPECT_EQ(start_of_flood(size_t{64} << 20), head + "x");
  EXPECT_EQ(start_of_flood((size_t{64} << 20) + 1), "");
}

TEST_F(ImpatientServer, ClosesOnClientsThatFallSilent) {
  EXPECT_EQ(Exchange(""), "");
  EXPECT_THAT(Exchange("POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf"),
              StartsWith("HTTP/1.1 408 "));
}

TEST_F(ImpatientServer, RefusesARequestThatTrickles) {
  for (const char* start :
       {"GET / HTTP/1.1\r\nA: ", "PUT / HTTP/1.1\r\nContent-Length: 9999\r\n\r\n"}) {
    Client client(port());
    client.Send(start);
    int bytes = 0;
    while (!client.HearsWithin(milliseconds(10)) && ++bytes < 3000) client.Send("x");
    EXPECT_LT(bytes, 3000);
    EXPECT_THAT(client.Read(), HasSubstr("too slowly. The limit is 0.2 s"));
  }
}

TEST_F(ImpatientServer, GivesALongBodyTheTimeThatItEarns) {
  constexpr int kTail = 60;
  Client client(port());
  client.Send(Message("PUT / HTTP/1.0\r\nContent-Length: ", (1 << 20) + kTail, "\r\n\r\n") +
              std::string(1 << 20, 'x'));
  for (int i = 0; i < kTail && !client.HearsWithin(milliseconds(10)); ++i) client.Send("x");
  EXPECT_THAT(client.Read(), EndsWith("late"));
}

TEST_F(ImpatientServer, OutlivesAHandlersException) {
  EXPECT_EQ(Exchange("GET /throw HTTP/1.1\r\n\r\n"), "");
  EXPECT_THAT(Exchange("not HTTP\r\n\r\n"), StartsWith("HTTP/1.1 400 "));
}

TEST_F(ImpatientServer, WaitsForItsOwnAnswerAndThenClosesTheIdleConnection) {
  EXPECT_THAT(Exchange("GET / HTTP/1.1\r\n\r\n"), EndsWith("keep-alive\r\n\r\nlate"));
}

}  // namespace
}  // namespace sluice
