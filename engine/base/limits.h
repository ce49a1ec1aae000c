// Every stated bound on what a client or a file may ask of Sluice. docs/limits.md lists the same
// values, and a test compares the two.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace sluice {

// Connections.

inline constexpr int kMaxConnections = 65'536;  // Fewer where open files are short.
// On one connection, beyond --max-concurrent-requests, so that a client meets that limit's refusal.
inline constexpr int kMaxFurtherGrpcCalls = 4096;
inline constexpr size_t kMaxHeaderBytes = 64 << 10;
inline constexpr size_t kMaxHeaderLines = 1024;
inline constexpr size_t kMaxRequestBytes = 32 << 20;  // An HTTP body or a gRPC message.
inline constexpr size_t kMaxRequestBytesInAll = 1 << 30;
// Smaller requests are bounded by their number, so that large ones cannot keep them out.
inline constexpr size_t kMaxUncountedRequestBytes = 64 << 10;
// A request must arrive within the idle timeout, and one more second for each so many bytes.
inline constexpr size_t kMinBodyBytesPerSecond = 4 << 10;
// A stream whose reader has fallen this far behind is cut.
inline constexpr size_t kMaxUnsentBytes = 64 << 20;
// Beyond this for all clients together, those furthest behind are cut.
inline constexpr size_t kMaxUnsentBytesInAll = 512 << 20;
// For a client that neither sends its HTTP request nor reads its reply. It is longer than load
// balancers keep an idle connection, so that they never reuse one that is being closed.
inline constexpr std::chrono::seconds kHttpIdleTimeout{120};
// Room for the largest tokenizer and for a long prompt's log-probabilities.
inline constexpr int kMaxGrpcMessageBytes = 256 << 20;

// Requests.

// Deeper documents are refused, so that code may recurse over a parsed value.
inline constexpr int kMaxJsonDepth = 128;
// A parsed value takes up to thirty times the bytes that spell it.
inline constexpr size_t kMaxJsonValues = 1 << 22;
// At all depths, with a packed list as one. Two bytes can spell a message that takes a hundred.
inline constexpr size_t kMaxGrpcFields = 1 << 20;
inline constexpr size_t kMaxMessages = 65'536;
inline constexpr int kMaxChoicesPerPrompt = 128;
inline constexpr size_t kMaxChoicesPerRequest = 1024;
inline constexpr size_t kMaxStopStrings = 256;
inline constexpr size_t kMaxStopBytes = 4096;  // All stop strings together.
inline constexpr size_t kMaxStopTokenIds = 4096;
inline constexpr size_t kMaxLogitBiasEntries = 262'144;  // Some clients ban most of a vocabulary.
inline constexpr size_t kMaxSaltBytes = 1024;
inline constexpr size_t kMaxRequestIdBytes = 128;
inline constexpr size_t kMaxResponseFieldBytes = 4096;  // A stream goes through them on the loop.
inline constexpr std::chrono::seconds kLongestTimeout{7 * 24 * 3600};
// Each choice has a copy of these, so they are counted once for each.
inline constexpr size_t kMaxPromptTokensOfChoices = 1 << 24;
inline constexpr size_t kMaxLogitBiasEntriesOfChoices = 1 << 22;
inline constexpr size_t kMaxStopBytesOfChoices = 2 << 20;
inline constexpr size_t kMaxGrammarBytesOfChoices = 256 << 20;
inline constexpr size_t kMaxEchoedLogprobs = 1 << 23;  // Alternatives included.
// Of the tokenizing routes, whose replies can be many times as large as their requests.
inline constexpr size_t kMaxSpelledTokens = 1 << 22;
inline constexpr size_t kMaxDetokenizedBytes = 32 << 20;
inline constexpr int kMaxTextTasks = 16'384;  // Such requests, waiting or running.

// Tools and structured output.

inline constexpr size_t kMaxTools = 1024;
inline constexpr size_t kMaxToolNameBytes = 256;
inline constexpr std::chrono::seconds kLongestToolChecks{10};  // Of all their schemas together.
inline constexpr size_t kMaxSchemaBytes = 1 << 20;
inline constexpr size_t kMaxGbnfBytes = 256 << 10;
inline constexpr size_t kMaxRegexBytes = 64 << 10;
inline constexpr int kMaxGroupDepth = 64;  // In a regex or in GBNF.
inline constexpr size_t kMaxGrammarRules = 16'384;
inline constexpr size_t kMaxRuleBytes = 1 << 20;   // All rules together, as XGrammar gets them.
inline constexpr size_t kMaxRegexTerms = 100'000;  // With counted repetitions written out.
inline constexpr int kMaxAutomatonStates = 16'384;
// Of translating one grammar. A step is about ten nanoseconds or ten bytes.
inline constexpr int64_t kMaxGrammarSteps = 50'000'000;
// A matcher takes up to a byte for each pair of a rule and a state.
inline constexpr int64_t kMaxRuleStatePairs = 1 << 28;
inline constexpr std::chrono::seconds kLongestGrammarCompile{60};  // Of processor time.
inline constexpr size_t kMaxCompiledGrammarBytes = 256 << 20;
inline constexpr std::chrono::seconds kLongestMask{2};  // Of processor time.

// Chat templates, which are someone else's program run on a client's data.

inline constexpr size_t kMaxTemplateBytes = 1 << 20;
inline constexpr size_t kMaxTemplateNameBytes = 256;
// Blocks, brackets and operators inside one another, in the source.
inline constexpr int kMaxTemplateSyntaxDepth = 200;
// Statements and expressions under way at once, through all macro calls.
inline constexpr int kMaxTemplateRecursion = 1000;
// Lists and dicts inside one another.
inline constexpr int kMaxTemplateValueDepth = 256;
// The output, and any one value with all that it holds.
inline constexpr size_t kMaxTemplateValueBytes = 64 << 20;
inline constexpr int64_t kMaxTemplateRangeItems = 100'000;  // The same as in Jinja's sandbox.
// A step is a statement, an expression, an item of a list, or a few bytes of a string. Counting
// data as well as code makes this a bound on memory as well as on time.
inline constexpr size_t kMaxTemplateSteps = 20'000'000;

// Tokenizers.

// BPE indexes a word with an int, and NFKC can make text eleven times as long.
inline constexpr size_t kMaxEncodedTextBytes = 128 << 20;
// Ids index flat tables, so a file must not be able to ask for any size it likes.
inline constexpr int32_t kMaxTokenId = (1 << 22) - 1;
inline constexpr size_t kMaxTokenizerPatternBytes = 16 << 10;
inline constexpr size_t kMaxPreTokenizerSteps = 64;  // Each is a level of recursion.
// A text is compared with this many bytes of a name at each of its positions.
inline constexpr size_t kMaxAddedTokenBytes = 1024;
// What the post-processor puts around a text. Its pieces can repeat a list of any length.
inline constexpr size_t kMaxFramingTokens = 256;

// Other files.

inline constexpr size_t kMaxConfigBytes = 1 << 20;  // Of --config, also with aliases written out.
inline constexpr size_t kMaxHubListingBytes = 32 << 20;
inline constexpr uint64_t kMaxHubConfigBytes = 16 << 20;  // A file that `sluice plan` previews.

// Model files. Many times what any model needs, they bound the memory that a damaged count takes.

inline constexpr uint64_t kMaxSafetensorsHeaderBytes = 100'000'000;  // The format's own limit.
inline constexpr uint64_t kMaxGgufHeaderBytes = 256 << 20;
inline constexpr uint64_t kMaxGgufEntries = 65'536;  // Of tensors, and of keys.
inline constexpr uint64_t kMaxGgufValues = 1 << 23;  // In all arrays together.
inline constexpr int kMaxGgufArrayDepth = 8;
inline constexpr uint64_t kMaxZipMembers = 1 << 18;
inline constexpr int kMaxPickleOpcodes = 1 << 21;  // Enough for 50,000 tensors in one file.
inline constexpr uint64_t kMaxPickleStringBytes = 4096;

// A model's sizes, low enough that the product of two cannot overflow.

inline constexpr int kMaxLayers = 1 << 10;
inline constexpr int kMaxHeads = 1 << 10;
inline constexpr int kMaxHeadDim = 1 << 10;
inline constexpr int kMaxWidth = 1 << 20;
inline constexpr int kMaxVocabulary = kMaxTokenId + 1;
inline constexpr int kMaxPositions = 1 << 30;

}  // namespace sluice
