sluice_library(chat
  SOURCES chat_template.cc traits.cc variables.cc
          jinja/access.cc jinja/builtin.cc jinja/context.cc jinja/evaluator.cc
          jinja/expression_parser.cc jinja/filters.cc jinja/formatting.cc jinja/globals.cc
          jinja/lexer.cc jinja/loop.cc jinja/methods.cc jinja/operators.cc jinja/parser.cc
          jinja/printing.cc jinja/renderer.cc jinja/sequence_filters.cc jinja/string_methods.cc
          jinja/strings.cc jinja/tests.cc jinja/text.cc jinja/unicode.cc jinja/value.cc
  PUBLIC sluice_base
  PRIVATE absl::hash sluice_text PkgConfig::utf8proc)
