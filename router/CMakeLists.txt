add_subdirectory(chat)
add_subdirectory(tools)

# From a request's bytes to what workers are asked, and from their tokens to the reply. It links no
# gRPC and no Boost, so that it is quick to build for a fuzzer.
sluice_library(requests
  SOURCES request_context.cc pool/catalog.cc
          generation/choice_builder.cc generation/conversation.cc generation/request_limits.cc
          generation/validator.cc
          llama_cpp/completion_reply.cc llama_cpp/completion_request.cc llama_cpp/prompts.cc
          llama_cpp/settings.cc llama_cpp/text_routes.cc
          openai/answer_options.cc openai/errors.cc openai/fields.cc openai/http_sink.cc
          openai/json_writer.cc openai/logit_bias.cc openai/replies.cc openai/requests.cc
          openai/text_routes.cc openai/unsupported.cc
  PUBLIC sluice_base sluice_chat sluice_http_messages sluice_text sluice_tool_calls)

# It links no gRPC, so that its tests can run under ThreadSanitizer.
sluice_library(routing
  SOURCES metrics.cc
          discovery/address.cc discovery/discovery.cc discovery/resolver.cc discovery/worker_file.cc
          generation/generation.cc generation/sequence_run.cc generation/service.cc
          pool/assignment.cc pool/balancer.cc pool/options.cc pool/prefix_index.cc
          pool/replica.cc pool/text_cache.cc pool/worker_pool.cc
  PUBLIC sluice_base sluice_event_loop sluice_requests
  PRIVATE absl::hash PkgConfig::prometheus_core PkgConfig::yaml_cpp)

sluice_library(router
  SOURCES exposition.cc inbox.cc router.cc
          api_keys.cc options.cc admin/admin_routes.cc admin/admin_server.cc
          grpc/answer_options.cc grpc/conversation.cc grpc/inference_server.cc grpc/messages.cc
          grpc/serialized.cc openai/routes.cc pool/grpc_worker_client.cc
  PUBLIC sluice_base sluice_http sluice_routing
  PRIVATE sluice_proto OpenSSL::Crypto)
set_source_files_properties(openai/routes.cc PROPERTIES
  COMPILE_DEFINITIONS SLUICE_VERSION="${PROJECT_VERSION}")

add_executable(sluice-router main.cc)
target_link_libraries(sluice-router PRIVATE sluice_router sluice_proto)
