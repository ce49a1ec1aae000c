// What the flags of speculative decoding come to, and what a draft model must have in common with
// the model.
#pragma once

#include "engine/checkpoint/text_files.h"
#include "engine/options.h"
#include "engine/schedule/speculator.h"

namespace sluice {

// Refuses flags that contradict each other.
absl::Status CheckSpeculationFlags(const EngineOptions& options);

// Whether --speculative-model is to be loaded.
bool UsesDraftModel(const EngineOptions& options);

// `lookup_by_default` says whether the device is one on which "auto" looks up.
SpeculationOptions SpeculationOf(const EngineOptions& options, bool lookup_by_default);

// The draft model is loaded in its own format, whole, and as one rank on the device of the model's
// last layer.
EngineOptions DraftOptions(EngineOptions options, bool on_gpu);

// Each id must stand for the same text in both, though special tokens' names and padding may
// differ.
absl::Status CheckSameVocabulary(const TextFiles& model, const TextFiles& draft);

// As much of that as can be told without the tokenizers.
absl::Status CheckVocabularySizes(int model, int draft);

// Says of an error that it is the draft model's.
absl::Status AboutDraftModel(const absl::Status& status);

}  // namespace sluice
