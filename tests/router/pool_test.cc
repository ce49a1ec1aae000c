// Admission, the choice of a replica, and workers that come and go.

#include <gmock/gmock.h>

#include <chrono>
#include <string>
#include <thread>
#include <vector>

#include "tests/router/fake_cluster.h"
#include "tests/support/status_matchers.h"

namespace sluice::test {
namespace {

using ::testing::_;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Ge;
using ::testing::Le;
using ::testing::Pair;

constexpr int kPrefixTokens = 512;

class Pool : public FakeCluster {
 protected:
  void AddWorkersWithCaches(int count, int prefixes) {
    AddWorkers(count);
    for (FakeWorker& worker : workers_) worker.description.cache_tokens = prefixes * kPrefixTokens;
  }

  static GenerationRequest OfTenant(TokenId tenant, std::string salt = "") {
    GenerationRequest request = Completion(1, std::vector<TokenId>(kPrefixTokens, tenant));
    request.cache_salt = std::move(salt);
    return request;
  }

  void RunInTurn(const GenerationRequest& request, int times) {
    FinishAll();
    for (int i = 0; i < times; ++i) ASSERT_OK(Await(Send(request)).status);
  }

  // The number and address of each worker once the list is `addresses`.
  std::vector<std::pair<int, std::string>> List(const std::vector<std::string>& addresses) {
    return OnLoop([&] {
      pool_->SetWorkers(addresses);
      std::vector<std::pair<int, std::string>> workers;
      for (const ReplicaView& view : pool_->View()) workers.emplace_back(view.number, view.address);
      return workers;
    });
  }
};

TEST_F(Pool, APrefixStaysWithItsReplica) {
  AddWorkersWithCaches(3, 10);
  Start();
  RunInTurn(OfTenant(1), 5);
  EXPECT_THAT(RequestCounts(), ElementsAre(5, 0, 0));
  EXPECT_EQ(OnLoop([this] { return Metric("routed_cached_tokens_total"); }), 4 * kPrefixTokens);
}

TEST_F(Pool, SaltsSeparateEqualPrompts) {
  AddWorkersWithCaches(2, 10);
  Start();
  RunInTurn(OfTenant(1, "a"), 3);
  RunInTurn(OfTenant(1, "b"), 2);
  EXPECT_THAT(RequestCounts(), ElementsAre(3, 2));
}

TEST_F(Pool, OneSystemPromptInTurnReachesBothWorkers) {
  AddWorkersWithCaches(2, 10);
  Start();
  RunInTurn(OfTenant(1), 40);
  EXPECT_THAT(RequestCounts(), Each(Ge(1)));
}

TEST_F(Pool, OneSystemPromptAtOnceIsSpread) {
  AddWorkersWithCaches(2, 10);
  Start();
  for (int i = 0; i < 40; ++i) Send(OfTenant(1));
  WaitUntil([this] { return workers_[0].open_calls() + workers_[1].open_calls() == 40; });
  EXPECT_THAT(RequestCounts(), Each(Ge(10)));
}

TEST_F(Pool, TheIndexTakesInOutputAndIsEmptyAfterARestart) {
  AddWorkersWithCaches(1, 10);
  Start();
  RunInTurn(Completion(40), 1);
  EXPECT_EQ(OnLoop([this] { return pool_->View()[0].indexed_tokens; }), 32);
  OnLoop([this] { workers_[0].Restart(); });
  WaitUntil([this] { return pool_->View()[0].indexed_tokens == 0; });
}

TEST_F(Pool, RoundRobinIgnoresLoadAndCaches) {
  AddWorkersWithCaches(3, 10);
  workers_[0].load.sequences = 100;
  options_.routing_policy = "round-robin";
  Start();
  RunInTurn(OfTenant(1), 9);
  EXPECT_THAT(RequestCounts(), ElementsAre(3, 3, 3));
}

TEST_F(Pool, LeastLoadedGoesByWhatWorkersReport) {
  AddWorkersWithCaches(4, 10);
  workers_[0].load.queued_tokens = 5000;
  workers_[1].load.kv_cache_usage = 0.99;
  options_.routing_policy = "least-loaded";
  Start();
  RunInTurn(OfTenant(1), 6);
  EXPECT_THAT(RequestCounts(), ElementsAre(0, 0, 3, 3));
}

TEST_F(Pool, RevisionsShareTrafficByTheirReplicas) {
  AddWorkers(4);
  workers_[3].description.model.weights_fingerprint = "new";
  Start();
  RunInTurn(Completion(1), 100);
  EXPECT_THAT(RequestCounts(), Each(AllOf(Ge(23), Le(27))));
}

TEST_F(Pool, CordonedAndDrainingReplicasFinishTheirWorkAndGetNoMore) {
  AddWorkers(3);
  Start();
  GenerationRequest spread = Completion(5);
  spread.n = 3;
  const auto client = Send(spread);
  Busy();
  OnLoop([this] {
    EXPECT_EQ(pool_->Cordon("w0:1", true)->state, ReplicaState::kCordoned);
    EXPECT_TRUE(absl::IsNotFound(pool_->Cordon("w9:1", true).status()));
    workers_[1].load.draining = true;
  });
  WaitForState(1, ReplicaState::kDraining);
  RunInTurn(Completion(1), 4);
  ASSERT_OK(Await(client).status);
  EXPECT_THAT(RequestCounts(), ElementsAre(1, 1, 5));

  OnLoop([this] {
    ASSERT_OK(pool_->Cordon("2", true));
    EXPECT_FALSE(pool_->ready());
    EXPECT_THAT(pool_->catalog().Find(""), FailsWith("that is up is cordoned"));
    ASSERT_OK(pool_->Cordon("0", false));
  });
  RunInTurn(Completion(1), 1);
  EXPECT_THAT(RequestCounts(), ElementsAre(2, 1, 5));
}

TEST_F(Pool, AFailingReplicaIsEjectedUntilItRestarts) {
  AddWorkers(2);
  workers_[0].refusal = absl::InternalError("bad memory");
  options_.eject_time = 3600;
  Start();
  RunInTurn(Completion(1), 20);
  EXPECT_THAT(RequestCounts(), ElementsAre(options_.eject_after, 20));
  OnLoop([this] {
    EXPECT_EQ(Metric(R"(worker_state{replica="0",state="ejected"})"), 1);
    workers_[0].Restart();
  });
  WaitForState(0, ReplicaState::kServing);
}

TEST_F(Pool, AnEjectedReplicaIsTriedAgain) {
  AddWorkers(2);
  workers_[0].refusal = absl::InternalError("bad memory");
  options_.eject_after = 1;
  options_.eject_time = 0.01;
  Start();
  RunInTurn(Completion(1), 1);
  OnLoop([this] {
    EXPECT_EQ(Metric(R"(worker_ejections_total{replica="0"})"), 1);
    workers_[0].refusal = absl::OkStatus();
  });
  WaitForState(0, ReplicaState::kServing);
  RunInTurn(Completion(1), 4);
  EXPECT_THAT(RequestCounts(), ElementsAre(3, 3));
}

TEST_F(Pool, TheOnlyReplicaServesThoughEjected) {
  AddWorkers(1);
  workers_[0].refusal = absl::InternalError("bad request");
  options_.eject_after = 1;
  options_.eject_time = 3600;
  Start();
  EXPECT_THAT(Await(Send(Completion(1))).status, FailsWith("bad request"));
  WaitForState(0, ReplicaState::kEjected);
  OnLoop([this] { workers_[0].refusal = absl::OkStatus(); });
  RunInTurn(Completion(1), 1);
}

TEST_F(Pool, NumbersStayWithTheirWorkersAndAreUsedAgain) {
  AddWorkers(4);
  Start();
  EXPECT_THAT(List({"w2:1", "w0:1", "w0:1"}), ElementsAre(Pair(0, "w0:1"), Pair(2, "w2:1")));
  EXPECT_EQ(OnLoop([this] { return Metric(R"(worker_up{replica="3"})"); }), std::nullopt);
  EXPECT_THAT(List({"w3:1", "w2:1", "w0:1"}), ElementsAre(_, Pair(1, "w3:1"), _));
  EXPECT_THAT(List({"w3:1", "w2:1", "w1:1"}), ElementsAre(Pair(0, "w1:1"), _, _));
}

TEST_F(Pool, AWorkerThatLeavesTheListFinishesItsSequences) {
  AddWorkers(2);
  Start();
  const auto client = Send(Completion(5));
  Busy();
  List({"w1:1"});
  WaitForState(0, ReplicaState::kLeaving);
  RunInTurn(Completion(1), 2);
  ASSERT_OK(Await(client).status);
  EXPECT_THAT(RequestCounts(), ElementsAre(1, 2));
  WaitUntil([this] { return pool_->View().size() == 1; });
}

TEST_F(Pool, OneProcessAtTwoAddressesCountsOnce) {
  AddWorkers(3);
  workers_[1].description.instance_id = workers_[0].description.instance_id;
  Start();
  RunInTurn(Completion(1), 6);
  EXPECT_THAT(RequestCounts(), ElementsAre(3, 0, 3));
  EXPECT_EQ(OnLoop([this] { return pool_->View()[1].problem; }), "it is the same process as w0:1");
  OnLoop([this] { workers_[0].Kill(); });
  WaitForState(1, ReplicaState::kServing);
}

TEST_F(Pool, ACordonFollowsTheProcess) {
  AddWorkers(3);
  workers_[1].description.instance_id = workers_[0].description.instance_id;
  Start();
  OnLoop([this] { ASSERT_OK(pool_->Cordon("w1:1", true)); });
  RunInTurn(Completion(1), 4);
  EXPECT_THAT(RequestCounts(), ElementsAre(0, 0, 4));

  OnLoop([this] {
    pool_->SetWorkers({});
    pool_->SetWorkers({"w0:1", "w1:1", "w2:1"});
  });
  WaitForState(0, ReplicaState::kCordoned);
  OnLoop([this] { ASSERT_OK(pool_->Cordon("w0:1", false)); });
  WaitForState(0, ReplicaState::kServing);
  EXPECT_FALSE(OnLoop([this] { return pool_->View()[1].cordoned; }));
}

TEST_F(Pool, AParserThatThrowsFailsOnlyItsRequest) {
  AddWorkers(1);
  Start();
  const auto client = std::make_shared<FakeClient>();
  const auto parse = []() -> absl::StatusOr<GenerationRequest> { throw std::logic_error("fault"); };
  service_->Generate(Protocol::kHttp, Endpoint::kCompletion, parse, client, {});
  EXPECT_TRUE(absl::IsInternal(Await(client).status));
  RunInTurn(Completion(1), 1);
  EXPECT_THAT(RequestCounts(), ElementsAre(1));
}

TEST_F(Pool, FullWorkersAreEachTriedOnce) {
  AddWorkers(3);
  for (const int full : {0, 1}) workers_[full].refusal = absl::ResourceExhaustedError("no room");
  Start();
  RunInTurn(Completion(1), 1);
  OnLoop([this] { workers_[2].refusal = workers_[0].refusal; });
  EXPECT_TRUE(absl::IsResourceExhausted(Await(Send(Completion(1))).status));
  EXPECT_THAT(RequestCounts(), ElementsAre(2, 2, 2));
  OnLoop([this] {
    EXPECT_FALSE(workers_[2].requests.at(0).spec.resumed);
    EXPECT_EQ(Metric("worker_refusals_total"), 5);
    EXPECT_EQ(Metric("overloaded_requests_total"), 1);
    EXPECT_EQ(Metric("failovers_total"), 0);
  });
}

TEST_F(Pool, ChoicesThatFindNoRoomTakeTurnsWithThoseThatDid) {
  AddWorkers(2);
  for (FakeWorker& worker : workers_) worker.capacity = 1;
  Start();
  GenerationRequest request = Completion(3);
  request.n = 9;
  const auto client = Send(request);
  WaitUntil([this] { return Metric("worker_refusals_total") == 2 * 7; });
  EXPECT_TRUE(absl::IsResourceExhausted(Await(Send(request)).status)) << "none of it finds room";
  WaitUntil([&] {
    EXPECT_LE(workers_[0].open_calls() + workers_[1].open_calls(), 4);
    for (FakeWorker& worker : workers_) worker.Step();
    return client->ended();
  });
  ASSERT_OK(client->answer().status);
  EXPECT_EQ(client->answer().usage.completion_tokens, 9 * 3);
  EXPECT_EQ(OnLoop([this] { return Metric("failovers_total"); }), 0);
}

TEST_F(Pool, LogitsThatAreNotFiniteCountAgainstAReplicaOnlyIfAnotherGetsFurther) {
  AddWorkers(3);
  for (FakeWorker& worker : workers_) worker.refusal = absl::DataLossError("not finite");
  options_.eject_after = 1;
  options_.eject_time = 3600;
  Start();
  const auto ejections = [this] {
    std::vector<uint64_t> counts;
    for (const ReplicaView& view : pool_->View()) counts.push_back(view.ejections);
    return counts;
  };
  EXPECT_EQ(Await(Send(Completion(1))).status,
            absl::InternalError("The worker failed: not finite"));
  EXPECT_THAT(RequestCounts(), ElementsAre(1, 1, 0));
  EXPECT_THAT(OnLoop(ejections), Each(0));
  OnLoop([this] { workers_[1].refusal = workers_[2].refusal = absl::OkStatus(); });
  RunInTurn(Completion(1), 3);
  EXPECT_THAT(OnLoop(ejections), ElementsAre(1, 0, 0));
}

TEST_F(Pool, TheRoutersOwnRequestsAreBounded) {
  AddWorkers(1);
  options_.max_concurrent_requests = 2;
  Start();
  const auto first = Send(Completion(5));
  const auto second = Send(Completion(5));
  EXPECT_THAT(Await(Send(Completion(5))).status, FailsWith("--max-concurrent-requests"));
  first->cancel();
  RunInTurn(Completion(1), 1);
  ASSERT_OK(Await(second).status);
}

TEST_F(Pool, WhatTheClientGaveReachesTheWorkerAndTheDeadlineEndsIt) {
  AddWorkers(1);
  Start();
  GenerationRequest request = OfTenant(1, "salt");
  request.priority = -3;
  const auto now = std::chrono::steady_clock::now();
  Send(request, {"id", "trace", now + std::chrono::hours(1)});
  FakeWorker& worker = Busy();
  const FakeWorker::Request got = OnLoop([&] { return worker.requests.at(0); });
  EXPECT_EQ(got.spec.priority, -3);
  EXPECT_EQ(got.spec.deadline, now + std::chrono::hours(1));
  EXPECT_THAT((std::vector{got.cache_salt, got.request_id, got.traceparent}),
              ElementsAre("salt", "id", "trace"));

  for (const int milliseconds : {-1, 20}) {
    const auto deadline =
        std::chrono::steady_clock::now() + std::chrono::milliseconds(milliseconds);
    EXPECT_TRUE(absl::IsDeadlineExceeded(Await(Send(request, {.deadline = deadline})).status));
  }
  EXPECT_EQ(OnLoop([&] { return worker.open_calls(); }), 1);
  EXPECT_THAT(Await(Send(OfTenant(1, std::string(1025, 's')))).status, FailsWith("limit is 1024"));
}

TEST_F(Pool, ADrainingRouterFinishesItsRequestsAndTakesNoMore) {
  AddWorkers(2);
  Start();
  const auto open = Send(Completion(5));
  OnLoop([this] { service_->Drain(); });
  EXPECT_THAT(Await(Send(Completion(1))).status, FailsWith("shutting down"));
  FakeWorker& worker = Busy();
  OnLoop([&] { worker.Kill(); });
  FinishAll();
  ASSERT_OK(Await(open).status);
}

TEST_F(Pool, EveryRequestEndsOnceWhileThreadsSendAndCancelAndWorkersRestart) {
  AddWorkersWithCaches(3, 2);
  Start();
  FinishAll();
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (TokenId tenant = 0; tenant < 4; ++tenant) {
    threads.emplace_back([this, tenant] {
      for (int i = 0; i < 50; ++i) {
        GenerationRequest request = OfTenant(tenant);
        request.stream = i % 2 == 0;
        const auto client = Send(request);
        if (i % 3 == 0) client->cancel();
        if (i % 10 == tenant) OnLoop([&] { workers_[tenant % 2].Restart(); });
        const absl::Status status = Await(client).status;
        EXPECT_TRUE(status.ok() || (i % 3 == 0 && absl::IsCancelled(status))) << status;
      }
    });
  }
}

}  // namespace
}  // namespace sluice::test
