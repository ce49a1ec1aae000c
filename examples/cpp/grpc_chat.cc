// Streams a chat over gRPC.
//
//   cmake --build build --target grpc_chat
//   build/bin/grpc_chat localhost:8001 "What is the capital of France?"

#include <grpcpp/grpcpp.h>

#include <cstdlib>
#include <iostream>
#include <string>

#include "absl/status/status.h"
#include "sluice/v1/inference.grpc.pb.h"

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "Usage: grpc_chat HOST:PORT QUESTION\n";
    return 2;
  }
  sluice::v1::ChatRequest request;
  sluice::v1::ChatMessage& question = *request.add_messages();
  question.set_role("user");
  question.set_content(argv[2]);
  request.mutable_options()->set_max_tokens(128);
  request.mutable_options()->set_temperature(0);

  grpc::ClientContext context;
  if (const char* key = std::getenv("SLUICE_API_KEY")) {
    context.AddMetadata("authorization", std::string("Bearer ") + key);
  }
  const auto stub = sluice::v1::Inference::NewStub(
      grpc::CreateChannel(argv[1], grpc::InsecureChannelCredentials()));
  const auto stream = stub->ChatStream(&context, request);
  for (sluice::v1::ChatStreamResponse message; stream->Read(&message);) {
    for (const auto& choice : message.choices()) std::cout << choice.text() << std::flush;
    if (message.has_usage())
      std::cout << "\n(" << message.usage().completion_tokens() << " tokens)\n";
  }
  const grpc::Status status = stream->Finish();
  if (status.ok()) return 0;
  // The two libraries number their codes alike.
  std::cerr << static_cast<absl::StatusCode>(status.error_code()) << ": " << status.error_message()
            << '\n';
  return 1;
}
