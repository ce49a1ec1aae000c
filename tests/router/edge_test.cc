// The router's guards, where a real client would have to be far away or very slow.

#include <gmock/gmock.h>

#include <cmath>
#include <memory>
#include <string>

#include "engine/base/limits.h"
#include "net/acceptor.h"
#include "net/http/request_reader.h"
#include "net/slow_readers.h"
#include "proto/exposure.h"
#include "router/inbox.h"
#include "router/openai/json_writer.h"
#include "router/options.h"
#include "router/request_context.h"
#include "tests/support/caps.h"

namespace sluice {
namespace {

using std::chrono::seconds;
using ::testing::HasSubstr;
using ::testing::Optional;

TEST(Exposure, OnlyLoopbackCountsAsLoopback) {
  for (const char* host : {"127.0.0.1", "127.8.9.10", "::1", "::ffff:127.0.0.1", "LocalHost"}) {
    EXPECT_TRUE(IsLoopback(host)) << host;
  }
  for (const char* host : {"0.0.0.0", "::", "", "192.0.2.127", "::ffff:192.0.2.1", "2001:db8::1",
                           "127.0.0.1.example", "localhost.example"}) {
    EXPECT_FALSE(IsLoopback(host)) << host;
  }
}

TEST(Exposure, WarnsUnlessAKeyOrClientCertificatesKeepStrangersOut) {
  const Tls one_way = {.enabled = true};
  const Tls mutual = {.enabled = true, .authorities = "PEM"};
  for (const auto warning : {RouterExposureWarning, AdminExposureWarning}) {
    EXPECT_THAT(warning("0.0.0.0", false, {}), Optional(HasSubstr("api-key-file")));
    EXPECT_NE(warning("::", false, one_way), std::nullopt);
    EXPECT_EQ(warning("0.0.0.0", true, {}), std::nullopt);
    EXPECT_EQ(warning("0.0.0.0", false, mutual), std::nullopt);
    EXPECT_EQ(warning("127.0.0.1", false, {}), std::nullopt);
  }
  EXPECT_THAT(WorkerExposureWarning("0.0.0.0", one_way), Optional(HasSubstr("--ssl-ca-certs")));
  EXPECT_EQ(WorkerExposureWarning("0.0.0.0", mutual), std::nullopt);
  EXPECT_EQ(WorkerExposureWarning("::1", {}), std::nullopt);
}

TEST(RouterOptions, ProvideForBalancersWhereTheyCanReachUs) {
  EXPECT_EQ(MaxConnectionAge({}), 0);
  EXPECT_EQ(MaxConnectionAge({.host = "0.0.0.0"}), 300);
  EXPECT_EQ(DrainDelay({}), 0);
  EXPECT_EQ(DrainDelay({.host = "0.0.0.0"}), 5);
  EXPECT_EQ(DrainDelay({.host = "0.0.0.0", .drain_delay = 0}), 0);
}

TEST(MakeRequestContext, TakesTheTraceparentsThatTheStandardCallsValid) {
  const std::string trace = "4bf92f3577b34da6a3ce929d0e0e4736";
  const std::string ids = "-" + trace + "-00f067aa0ba902b7-01";
  const auto taken = [](const std::string& sent) {
    return MakeRequestContext("", sent).traceparent;
  };
  EXPECT_EQ(taken("00" + ids), "00" + ids);
  EXPECT_EQ(taken("cc" + ids + "-what a later version adds"), "cc" + ids);
  for (const std::string& invalid :
       {"ff" + ids, "0" + ids, "0A" + ids, "00" + ids + "-more", "cc" + ids + "more",
        "00" + ids.substr(0, ids.size() - 1), "00-" + trace + "-0000000000000000-01",
        "00-" + std::string(32, '0') + "-00f067aa0ba902b7-01", std::string()}) {
    EXPECT_EQ(taken(invalid), "") << invalid;
  }
}

TEST(MakeRequestContext, TakesAnIdUpToItsLimit) {
  const std::string longest(128, 'a');
  EXPECT_EQ(MakeRequestContext(longest, "").id, longest);
  EXPECT_EQ(MakeRequestContext(longest + "a", "").id.size(), 32);
}

TEST(Inbox, KeepsItsOrderAndLetsOtherTasksIn) {
  constexpr int kTasks = 1000;
  EventLoop loop(1);
  const auto inbox = std::make_shared<Inbox>(loop);
  int done = 0;
  int done_before_the_other = -1;
  loop.Call([&] {
    for (int i = 0; i < kTasks; ++i) inbox->Post([&done, i] { EXPECT_EQ(done++, i); });
    loop.Post([&] { done_before_the_other = done; });
  });
  loop.Join();
  EXPECT_EQ(done, kTasks);
  EXPECT_LT(done_before_the_other, kTasks / 10);
}

TEST(ConnectionLimits, LeaveFilesForWorkersAndProbes) {
  EXPECT_EQ(ConnectionLimits::For(1024).connections, 768);
  EXPECT_EQ(ConnectionLimits::For(1024).surplus, 64);
  EXPECT_EQ(ConnectionLimits::For(65'536 + 1023).connections, 65'535);
  EXPECT_EQ(ConnectionLimits::For(65'536 + 1025).connections, 65'536);
  EXPECT_EQ(ConnectionLimits::For(UINT64_MAX).connections, 65'536);
}

// The status of its refusal, or 200 for a whole request.
int ReadInPieces(const std::string& bytes, size_t piece) {
  RequestReader reader;
  std::string input;
  for (size_t at = 0; at < bytes.size(); at += piece) {
    input += bytes.substr(at, piece);
    auto fault = reader.has_head() ? std::nullopt : reader.ReadHead(input);
    if (!fault && reader.has_head()) fault = reader.ReadBody(input);
    if (fault) return fault->status;
  }
  return reader.done() ? 200 : 0;
}

TEST(RequestReader, KeepsItsLimitsHoweverTheBytesArrive) {
  const auto head = [](size_t lines, size_t bytes) {
    std::string text = "GET / HTTP/1.1\r\n";
    for (size_t i = 1; i < lines; ++i) text += "A: " + std::string(45, 'b') + "\r\n";
    return text + "B: " + std::string(bytes - text.size() - 7, 'c') + "\r\n\r\n";
  };
  const auto trailer = [](size_t bytes) {
    return "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nA:" +
           std::string(bytes - 9, 'b') + "\r\n\r\n";
  };
  test::UnderCaps({}, [&] {
    // In pieces of 17 and 50 bytes, some reads end just after the start of a line.
    for (const size_t piece : {1, 17, 50, 4096, 60'000, 1 << 20}) {
      SCOPED_TRACE(piece);
      EXPECT_EQ(ReadInPieces(head(1024, kMaxHeaderBytes), piece), 200);
      EXPECT_EQ(ReadInPieces(head(1024, kMaxHeaderBytes + 1), piece), 431);
      EXPECT_EQ(ReadInPieces(head(1025, kMaxHeaderBytes), piece), 431);
      EXPECT_EQ(ReadInPieces(trailer(kMaxHeaderBytes), piece), 200);
      EXPECT_EQ(ReadInPieces(trailer(70'000), piece), 431);
    }
  });
}

TEST(JsonWriter, WritesNoNumberThatJsonLacks) {
  EXPECT_EQ(JsonWriter().BeginArray().Float(NAN).Float(HUGE_VALF).EndArray().Take(), "[null,null]");
}

struct FakeBacklog : Backlog {
  Unsent unsent() const override { return waiting; }
  void Cut() override {
    waiting = {};
    cut = true;
  }

  Unsent waiting;
  bool cut = false;
};

class SlowReadersTest : public ::testing::Test {
 protected:
  void SetUp() override {
    loop_.Call([this] { readers_.Stop(); });  // The tests sweep.
  }

  std::shared_ptr<FakeBacklog> Watch(size_t bytes, seconds waited = {}) {
    const auto backlog = std::make_shared<FakeBacklog>();
    backlog->waiting = {bytes, now_ - waited};
    readers_.Watch(backlog);
    return backlog;
  }

  void Sweep() {
    loop_.Call([this] { readers_.Sweep(now_); });
  }

 private:
  const Backlog::Clock::time_point now_ = Backlog::Clock::now();
  EventLoop loop_{1};
  SlowReaders readers_{loop_, {}};
};

TEST_F(SlowReadersTest, CutsTheFurthestBehindUntilTheRestFit) {
  constexpr size_t kMiB = 1 << 20;
  const auto small = Watch(212 * kMiB), largest = Watch(400 * kMiB);
  const auto medium = Watch(300 * kMiB), large = Watch(301 * kMiB);
  Watch(1000 * kMiB);  // It has gone, and counts for nothing.
  Sweep();
  EXPECT_TRUE(largest->cut && large->cut);
  EXPECT_FALSE(medium->cut || small->cut);
  const auto one_more_byte = Watch(1);
  Sweep();
  EXPECT_TRUE(medium->cut);
  EXPECT_FALSE(small->cut || one_more_byte->cut);
}

TEST_F(SlowReadersTest, CutsAClientThatTakesNothingButNotOneThatWaitsForUs) {
  const auto stalled = Watch(1, seconds(121)), slow = Watch(1, seconds(120));
  const auto waiting = Watch(0, seconds(999));
  Sweep();
  EXPECT_TRUE(stalled->cut);
  EXPECT_FALSE(slow->cut || waiting->cut);
}

}  // namespace
}  // namespace sluice
