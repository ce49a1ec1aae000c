// The input is a pytorch_model.bin, in either form.

#include "engine/base/check.h"
#include "engine/checkpoint/torch_file.h"
#include "tests/checkpoint/fuzzing.h"
#include "tests/fuzz/fuzzer.h"

namespace sluice::fuzz {

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const std::string name : {"torch/legacy", "torch/zip", "torch/zip64", "torch/protocol4",
                                 "torch-shards/pytorch_model-00001-of-00002"}) {
    seeds.push_back(FixtureBytes("checkpoints/" + name + ".bin"));
  }
  return seeds;
}

std::vector<std::string> Words() {
  return {"PK\1\2",
          "PK\3\4",
          "PK\5\6",
          "PK\6\6",
          "PK\6\7",
          "data.pkl",
          "byteorder",
          ".weight_format",
          ".weight_scale",
          ".SCB",
          "K\1",
          "h\1",
          "q\1",
          "\x85",
          "\x86",
          "(",
          "t",
          "R",
          "Q",
          "u",
          "e",
          "b",
          "J\xff\xff\xff\x7f",
          "\x8a\x08\xff\xff\xff\xff\xff\xff\xff\x7f",
          "ccollections\nOrderedDict\n",
          "ctorch\nCharStorage\n",
          "ctorch\nfloat8_e4m3fn\n",
          "ctorch._utils\n_rebuild_tensor_v3\n",
          "ctorch._utils\n_rebuild_parameter\n"};
}

bool Run(std::string_view input) {
  const std::filesystem::path path = PutFile("pytorch_model.bin", input);
  const auto checkpoint = OpenCheckpoint(ModelFolder());
  if (!Accepted(checkpoint.status())) return false;
  const absl::StatusOr<StoredTensors> stored = ReadTorchFile(JoinedFile::Open({path}).value());
  SLUICE_CHECK(stored.ok() && !stored->empty());
  ReadTensors(**checkpoint, *stored);
  return true;
}

}  // namespace sluice::fuzz
