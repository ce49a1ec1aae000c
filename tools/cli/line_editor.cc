#include "tools/cli/line_editor.h"

#include <histedit.h>
#include <unistd.h>

#include <clocale>
#include <iostream>

#include "engine/base/text_file.h"
#include "engine/text/utf8.h"
#include "tools/cli/interrupt.h"
#include "tools/cli/terminal.h"

namespace sluice::cli {
namespace {

constexpr int kRememberedLines = 1000;

// A terminal in "bracketed paste" mode marks where a paste starts and ends.
constexpr char kMarkPastes[] = "\x1b[?2004h";
constexpr char kDoNotMarkPastes[] = "\x1b[?2004l";
constexpr wchar_t kPasteStart[] = L"\x1b[200~";
constexpr std::wstring_view kPasteEnd = L"\x1b[201~";

unsigned char InsertPaste(EditLine* line, wint_t /*key*/) {
  std::wstring text;
  bool after_return = false;
  for (wchar_t c = 0; !text.ends_with(kPasteEnd); after_return = c == '\r') {
    if (el_wgetc(line, &c) != 1) return CC_ERROR;
    if (c != '\n' || !after_return) text += c == '\r' ? L'\n' : c;
  }
  text.resize(text.size() - kPasteEnd.size());
  el_winsertstr(line, text.c_str());
  return CC_REFRESH;
}

}  // namespace

class LineEditor::Editor {
 public:
  Editor() {
    HistEventW event;
    history_w(history_.get(), &event, H_SETSIZE, kRememberedLines);
    history_w(history_.get(), &event, H_SETUNIQUE, 1);
    el_wset(line_.get(), EL_EDITOR, L"emacs");
    el_wset(line_.get(), EL_HIST, history_w, history_.get());
    el_wset(line_.get(), EL_CLIENTDATA, this);
    el_set(line_.get(), EL_PROMPT, PromptOf);
    el_wset(line_.get(), EL_ADDFN, L"paste", L"Insert a paste", InsertPaste);
    el_wset(line_.get(), EL_BIND, kPasteStart, L"paste", nullptr);
    el_wset(line_.get(), EL_BIND, L"^W", L"ed-delete-prev-word", nullptr);
    el_wset(line_.get(), EL_BIND, L"^R", L"em-inc-search-prev", nullptr);
    el_wset(line_.get(), EL_BIND, L"\x1b[3~", L"ed-delete-next-char", nullptr);
  }

  std::optional<std::string> ReadLine(const std::string& prompt) {
    prompt_ = prompt;
    el_resize(line_.get());
    if (ErrorTakesControls()) std::cerr << kMarkPastes;
    int count = 0;
    const wchar_t* read = Interrupted() ? nullptr : el_wgets(line_.get(), &count);
    if (ErrorTakesControls()) std::cerr << kDoNotMarkPastes;
    if (read == nullptr) {
      std::cerr << '\n';
      return std::nullopt;
    }
    std::wstring wide(read, count);
    if (wide.ends_with('\n')) wide.pop_back();
    HistEventW event;
    if (!wide.empty()) history_w(history_.get(), &event, H_ENTER, wide.c_str());
    std::string text;
    for (const wchar_t c : wide) AppendUtf8(c, text);
    return text;
  }

 private:
  static char* PromptOf(EditLine* line) {
    void* self = nullptr;
    el_wget(line, EL_CLIENTDATA, &self);
    return static_cast<Editor*>(self)->prompt_.data();
  }

  std::string prompt_;
  std::unique_ptr<HistoryW, void (*)(HistoryW*)> history_{history_winit(), history_wend};
  std::unique_ptr<EditLine, void (*)(EditLine*)> line_{el_init("sluice", stdin, stderr, stderr),
                                                       el_end};
};

LineEditor::LineEditor() {
  if (isatty(STDIN_FILENO) == 0 || !ErrorIsTerminal()) return;
  // In the "C" locale, which containers have, libedit would drop all but ASCII.
  if (std::setlocale(LC_CTYPE, "C.UTF-8") == nullptr) std::setlocale(LC_CTYPE, "");
  editor_ = std::make_unique<Editor>();
}

LineEditor::~LineEditor() = default;

std::optional<std::string> LineEditor::ReadLine(const std::string& prompt) {
  if (editor_ != nullptr) return editor_->ReadLine(prompt);
  std::string line;
  if (Interrupted() || !std::getline(std::cin, line) || Interrupted()) return std::nullopt;
  if (line.ends_with('\r')) line.pop_back();
  // Drops a byte order mark. UTF-16 cannot be read by lines, and is left for the caller to refuse.
  return IsValidUtf8(line) ? DecodeText(line).value_or(line) : line;
}

}  // namespace sluice::cli
