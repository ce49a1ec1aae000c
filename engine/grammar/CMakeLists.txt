# From schemas, patterns and GBNF to rules. It needs no XGrammar, and the router checks with it.
sluice_library(schema
  SOURCES automaton.cc automaton_rules.cc char_set.cc gbnf.cc grammar_rules.cc json_numbers.cc
          json_syntax.cc one_of.cc regex.cc regex_syntax.cc rule_set.cc rule_text.cc
          schema_check.cc schema_document.cc schema_rules.cc string_formats.cc value_shape.cc
  PUBLIC sluice_base
  PRIVATE sluice_text)
# The router, the worker and `sluice` each have a copy.
target_compile_options(sluice_schema PRIVATE -Os)

# From rules to token masks. The engine knows only Constraint, so just the worker links this.
sluice_library(grammar
  SOURCES grammar_compiler.cc grammar_constraint.cc matcher.cc task_threads.cc time_limit.cc
  PUBLIC sluice_base sluice_text
  PRIVATE sluice_schema xgrammar)
# xgrammar::EarleyParser::Advance(uint8_t, bool), before which time_limit.cc looks at the clock.
set(advance _ZN8xgrammar12EarleyParser7AdvanceEhb)
set_source_files_properties(time_limit.cc PROPERTIES COMPILE_DEFINITIONS XGRAMMAR_ADVANCE="${advance}")
target_link_options(sluice_grammar INTERFACE LINKER:--wrap=${advance},--undefined=__wrap_${advance})
