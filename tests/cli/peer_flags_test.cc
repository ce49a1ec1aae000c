#include "tools/cli/peer_flags.h"

#include <gmock/gmock.h>

#include <fstream>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "engine/base/status.h"

namespace sluice {
namespace {

using Verdict = ForeignFlag::Verdict;

std::string Listed(std::string_view list) { return absl::StrJoin(ListedWords(list), ", "); }

// As the manual has it, without code marks.
std::string ManualRow(const ForeignFlag& row) {
  std::string when = Listed(row.values);
  if (!row.commands.empty()) when += (when.empty() ? "in " : " in ") + Listed(row.commands);
  std::string outcome = row.verdict == Verdict::kRefused   ? "Refused"
                        : row.verdict == Verdict::kNoticed ? "Notice"
                                                           : "Honoured";
  if (!row.becomes.empty()) {
    outcome += ", as " + absl::StrReplaceAll(std::string(row.becomes), {{"=[$]", ""}, {"=$", ""}});
  }
  return Message("| ", Listed(row.names), " | ", when, " | ", outcome, " | ", row.note, " |");
}

TEST(PeerFlagsTest, TheManualHasTheSameRowsInTheSameOrder) {
  std::vector<std::string> written;
  std::ifstream manual(SLUICE_MIGRATING_DOC);
  for (std::string line; std::getline(manual, line);) {
    if (line.starts_with("| `-")) written.push_back(absl::StrReplaceAll(line, {{"`", ""}}));
  }
  std::vector<std::string> expected;
  for (const ForeignFlag& row : PeerFlags()) expected.push_back(ManualRow(row));
  std::string missing;
  for (const std::string& row : expected) {
    if (std::ranges::count(written, row) == 0) missing += row + "\n";
  }
  ASSERT_TRUE(missing.empty()) << "docs/migrating.md lacks:\n" << missing;
  EXPECT_THAT(written, ::testing::ElementsAreArray(expected));
}

TEST(PeerFlagsTest, NoRowHidesALaterOneOrDiffersInTakingAValue) {
  std::map<std::string, ForeignFlag::Takes> takes;
  std::set<std::pair<std::string, std::string>> settled;  // Names with their commands.
  for (const ForeignFlag& row : PeerFlags()) {
    for (const std::string& name : ListedWords(row.names)) {
      EXPECT_EQ(takes.emplace(name, row.takes).first->second, row.takes) << name;
      EXPECT_FALSE(settled.contains({name, ""})) << name;
      EXPECT_FALSE(settled.contains({name, std::string(row.commands)})) << name;
      if (row.values.empty()) settled.emplace(name, row.commands);
    }
  }
}

TEST(PeerFlagsTest, EveryNoticeAndRefusalGivesAReason) {
  for (const ForeignFlag& row : PeerFlags()) {
    if (row.verdict != Verdict::kNoticed && row.verdict != Verdict::kRefused) continue;
    EXPECT_TRUE(row.note.ends_with('.')) << row.names;
  }
}

}  // namespace
}  // namespace sluice
