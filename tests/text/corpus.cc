#include "tests/text/corpus.h"

#include <utility>

#include "engine/text/utf8.h"
#include "tests/support/test_files.h"

namespace sluice::test {
namespace {

struct Ingredients {
  Json file = FixtureJson("corpus");
  size_t texts_per_chunk = file["texts_per_chunk"];
  std::vector<std::string> prose = file["prose"];
  std::vector<std::string> words = file["words"];
  std::vector<std::string> names = file["names"];
  std::vector<std::string> spaces = file["spaces"];
  std::vector<std::pair<uint32_t, uint32_t>> ranges = file["ranges"];
};

void AppendFragment(const Ingredients& ingredients, Random& random, std::string& text) {
  const size_t kind = random.Below(16);
  if (kind < 1) {
    text += random.Pick(ingredients.prose);
  } else if (kind < 7) {
    text.append(random.Below(2), ' ');
    text += random.Pick(ingredients.words);
  } else if (kind < 9) {
    text += random.Pick(ingredients.names);
  } else if (kind < 11) {
    text += random.Pick(ingredients.spaces);
  } else if (kind < 12) {
    const std::string& space = random.Pick(ingredients.spaces);
    for (size_t left = random.Below(32); left > 0; --left) text += space;
  } else {
    const auto [first, last] = random.Pick(ingredients.ranges);
    for (size_t left = 1 + random.Below(6); left > 0; --left) {
      AppendUtf8(first + random.Below(last - first + 1), text);
    }
  }
}

}  // namespace

std::vector<std::string> CorpusChunk(uint64_t seed) {
  static const Ingredients kIngredients;
  Random random(seed);
  std::vector<std::string> texts(kIngredients.texts_per_chunk);
  for (std::string& text : texts) {
    for (size_t left = random.Below(32); left > 0; --left) {
      AppendFragment(kIngredients, random, text);
    }
  }
  return texts;
}

std::string AllCharacters(std::string_view before, std::string_view after) {
  std::string text;
  for (char32_t code = 0; code <= 0x10FFFF; ++code) {
    if (code >= 0xD800 && code < 0xE000) continue;
    text += before;
    AppendUtf8(code, text);
    text += after;
  }
  return text;
}

std::string Repeat(std::string_view text, size_t times) {
  std::string repeated;
  for (size_t i = 0; i < times; ++i) repeated += text;
  return repeated;
}

const Json& Expected() {
  static const Json kExpected = FixtureJson("expected");
  return kExpected;
}

Json FixtureJson(const std::string& name) {
  return LoadJson(FixturePath("tokenizers/" + name + ".json"));
}

std::shared_ptr<const Tokenizer> LoadTokenizer(const Json& file) {
  return Tokenizer::FromJson(DumpJson(file)).value();
}

}  // namespace sluice::test
