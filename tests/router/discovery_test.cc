#include "router/discovery/discovery.h"

#include <gmock/gmock.h>

#include <condition_variable>
#include <filesystem>
#include <future>
#include <mutex>
#include <string>
#include <vector>

#include "engine/base/status.h"
#include "router/discovery/address.h"
#include "router/discovery/worker_file.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_files.h"

namespace sluice::test {
namespace {

namespace fs = std::filesystem;
using ::testing::AnyOf;
using ::testing::Contains;
using Addresses = std::vector<std::string>;

absl::StatusOr<Addresses> Read(std::string_view text) {
  const TempDir folder;
  WriteFile(folder.path() / "workers.yaml", text);
  return ReadWorkerFile(folder.path() / "workers.yaml");
}

TEST(WorkerAddress, IsGivenInOneSpelling) {
  EXPECT_EQ(ParseWorkerAddress(" grpc://Pod-1.Svc:080 ")->ToString(), "pod-1.svc:80");
  EXPECT_EQ(ParseWorkerAddress("[::1]:80")->host, "::1");
  EXPECT_EQ(ParseWorkerAddress("[::1]:80")->ToString(), "[::1]:80");
  for (const char* bad : {"", "a", "a:", ":1", "a:0", "a:65536", "a:b", "a b:1", "::1:80", "[]:1",
                          "http://a:1", "a:1/path", "a:1,b:2"}) {
    EXPECT_THAT(ParseWorkerAddress(bad), FailsWith("is not a worker's gRPC host:port")) << bad;
  }
}

TEST(WorkerFile, TakesTheFormsThatPeopleWrite) {
  for (const char* text : {"workers:\n  - a:1\n  - b:2\n", "- a:1\n- b:2", "workers: [a:1, b:2]",
                           R"({"workers": ["a:1", "b:2"]})",
                           "\xEF\xBB\xBF# Ours\r\nworkers:\r\n- a:1 # old\r\n\r\n- 'b:2'\r\n",
                           "# Ours\n---\nworkers:\n- grpc://a:1\n- b:2\n...\n"}) {
    EXPECT_EQ(Read(text), absl::StatusOr<Addresses>({"a:1", "b:2"})) << text;
  }
  EXPECT_EQ(Read("workers: []"), absl::StatusOr<Addresses>(Addresses()));
}

TEST(WorkerFile, TakesUtf16AndAnyLineEnd) {
  for (const std::string end : {"\n", "\r\n", "\r"}) {
    const std::string text = Message("workers:", end, "- a:1", end, "- b:2");
    std::string little = "\xFF\xFE";
    std::string big = "\xFE\xFF";
    for (const char c : text) {
      little += {c, '\0'};
      big += {'\0', c};
    }
    for (const std::string& saved : {text, little, big}) {
      EXPECT_EQ(Read(saved), absl::StatusOr<Addresses>({"a:1", "b:2"}));
    }
    EXPECT_THAT(Read(little.substr(2)), FailsWith("UTF-16"));
  }
}

TEST(WorkerFile, SaysWhatIsWrong) {
  for (const char* text : {"", "# nothing", "workers:", "workers: a:1", "a:1\nb:2", "{}"}) {
    EXPECT_THAT(Read(text), FailsWith("workers.yaml: it holds no list")) << text;
  }
  EXPECT_THAT(Read("workers:\n- a:1\n- b"), FailsWith("line 3: \"b\" is not"));
  EXPECT_THAT(Read("workers:\n- a:1\n- b: 2"), FailsWith("entry 2 is not an address"));
  EXPECT_THAT(Read("workers: [a:1,"), FailsWith("is not YAML"));
  EXPECT_THAT(Read("- [::1]:80"), FailsWith("IPv6 address in quotes"));
  EXPECT_THAT(Read("worker: [a:1]"), FailsWith("\"worker\" is unknown"));
  EXPECT_THAT(Read("workers: [a:1]\nworkers: [b:2]"), FailsWith("line 2: the key"));
  EXPECT_THAT(Read("- a:1\n---\n- b:2"), FailsWith("line 3 is in a second YAML document"));
  EXPECT_THAT(Read(std::string(100'000, '[')), FailsWith("is not YAML"));
  EXPECT_THAT(Read(std::string(2 << 20, ' ')), FailsWith("at most 1.0 MiB"));
}

TEST(ResolveHost, FindsLocalhost) {
  ASSERT_OK_AND_ASSIGN(const Addresses addresses, ResolveHost("localhost"));
  EXPECT_THAT(addresses, Contains(AnyOf("127.0.0.1", "::1")));
}

class Discovering : public ::testing::Test {
 protected:
  void Start() {
    ASSERT_OK_AND_ASSIGN(discovery_, Discovery::Create(options_));
    discovery_->Start([this](const Addresses& addresses, int failing) {
      const std::lock_guard lock(mutex_);
      heard_ = {addresses, failing};
      changed_.notify_all();
    });
  }

  void Expect(const Addresses& addresses, int failing = 0) {
    std::unique_lock lock(mutex_);
    const std::pair wanted(addresses, failing);
    changed_.wait_for(lock, std::chrono::minutes(1), [&] { return heard_ == wanted; });
    ASSERT_EQ(heard_, wanted);
  }

  void SetRecords(absl::StatusOr<Addresses> records) {
    const std::lock_guard lock(mutex_);
    records_ = std::move(records);
  }

  const TempDir folder_;
  const fs::path file_ = folder_.path() / "workers.yaml";
  DiscoveryOptions options_ = {.dns_interval = 0.002,
                               .file_interval = std::chrono::milliseconds(2),
                               .resolve = [this](const std::string& host) {
                                 EXPECT_EQ(host, "pods");
                                 const std::lock_guard lock(mutex_);
                                 return records_;
                               }};

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::pair<Addresses, int> heard_;
  absl::StatusOr<Addresses> records_ = absl::UnavailableError("no such name");
  std::unique_ptr<Discovery> discovery_;
};

TEST_F(Discovering, NeedsASourceAndAGoodFirstFile) {
  EXPECT_THAT(Discovery::Create({}), FailsWith("--workers is required"));
  EXPECT_THAT(Discovery::Create({.workers_file = file_}), FailsWith("--workers-file: cannot read"));
  EXPECT_THAT(Discovery::Create({.workers_dns = {"pods"}}), FailsWith("--workers-dns: \"pods\""));
}

TEST_F(Discovering, ABadOrMissingFileKeepsTheLastGoodList) {
  WriteFile(file_, "- a:1\n- b:2");
  options_.workers = {"b:2,c:3"};
  options_.workers_file = file_;
  Start();
  Expect({"b:2", "c:3", "a:1"});
  WriteFile(file_, "workers: [d:4,");
  Expect({"b:2", "c:3", "a:1"}, 1);
  WriteFile(file_, "workers: [d:4]");
  Expect({"b:2", "c:3", "d:4"});
  fs::remove(file_);
  Expect({"b:2", "c:3", "d:4"}, 1);
  WriteFile(file_, "workers: []");
  Expect({"b:2", "c:3"});
}

// The kubelet leaves the file's own link alone, and renames a new link over ..data.
TEST_F(Discovering, FollowsAConfigMapsSwap) {
  const auto publish = [&](const std::string& version, std::string_view text) {
    fs::create_directory(folder_.path() / version);
    WriteFile(folder_.path() / version / "workers.yaml", text);
    fs::create_directory_symlink(version, folder_.path() / "..data_tmp");
    fs::rename(folder_.path() / "..data_tmp", folder_.path() / "..data");
  };
  publish("..1", "- a:1");
  fs::create_symlink("..data/workers.yaml", file_);
  options_.workers_file = file_;
  Start();
  Expect({"a:1"});
  publish("..2", "- b:2");
  fs::remove_all(folder_.path() / "..1");
  Expect({"b:2"});
}

TEST_F(Discovering, FindsNewPodsWithNoneFailingAndOutlastsFailedLookups) {
  options_.workers_dns = {"pods:80"};
  Start();
  Expect({}, 1);
  SetRecords(Addresses{"127.0.0.2", "127.0.0.1"});
  Expect({"127.0.0.1:80", "127.0.0.2:80"});
  SetRecords(Addresses{"::1", "127.0.0.3", "127.0.0.1", "127.0.0.2", "127.0.0.1"});
  Expect({"127.0.0.1:80", "127.0.0.2:80", "127.0.0.3:80", "[::1]:80"});
  SetRecords(absl::UnavailableError("timed out"));
  Expect({"127.0.0.1:80", "127.0.0.2:80", "127.0.0.3:80", "[::1]:80"}, 1);
  SetRecords(Addresses{"127.0.0.3"});
  Expect({"127.0.0.3:80"});
}

TEST_F(Discovering, ASlowLookupDelaysNothingElse) {
  std::promise<void> answer;
  options_.resolve = [answered = answer.get_future().share()](const std::string&) {
    answered.wait();
    return Addresses{"127.0.0.1"};
  };
  options_.workers_dns = {"pods:80"};
  options_.workers_file = file_;
  WriteFile(file_, "- a:1");
  Start();
  WriteFile(file_, "- b:2");
  Expect({"b:2"});
  answer.set_value();
  Expect({"b:2", "127.0.0.1:80"});
}

}  // namespace
}  // namespace sluice::test
