# `make lint` holds the protos to these rules and to released.binpb. After a release, renew that:
#   buf build proto --exclude-source-info --output proto/released.binpb
version: v2
lint:
  use: [STANDARD]
  except: [SERVICE_SUFFIX]
  ignore: [grpc] # gRPC's own definitions.
  ignore_only:
    # A call and its streamed form take one request.
    RPC_REQUEST_RESPONSE_UNIQUE: [sluice/v1/inference.proto]
    RPC_REQUEST_STANDARD_NAME: [sluice/v1/inference.proto]
    # Their zero values have a meaning.
    ENUM_ZERO_VALUE_SUFFIX: [sluice/v1/worker.proto]
breaking:
  use: [FILE]
