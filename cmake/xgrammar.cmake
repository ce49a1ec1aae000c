# XGrammar's parser and token masks, from its makers' source package. To build without a network,
# unpack that and set FETCHCONTENT_SOURCE_DIR_XGRAMMAR to its folder.

include(FetchContent)
FetchContent_Declare(xgrammar
  URL https://files.pythonhosted.org/packages/3a/2f/5bf8e8fa6619cff534932f79b0abc81a417d354bc5093252c1a6081d0a93/xgrammar-0.2.9.tar.gz
  URL_HASH SHA256=87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90
  DOWNLOAD_EXTRACT_TIMESTAMP TRUE
  SOURCE_SUBDIR include)  # Which has no CMakeLists.txt: its own build wants Python and -Werror.
FetchContent_MakeAvailable(xgrammar)

# Its converters from JSON Schema, Lark and structural tags are left out. The linker drops the
# functions that would call them.
set(xgrammar_sources
  compiled_grammar earley_parser fsm fsm_builder grammar grammar_builder grammar_compiler
  grammar_functor grammar_matcher grammar_parser grammar_printer regex_converter suffix_automata
  testing tokenizer_info support/recursion_guard)
list(TRANSFORM xgrammar_sources REPLACE ".+" "${xgrammar_SOURCE_DIR}/cpp/\\0.cc")
add_library(xgrammar STATIC EXCLUDE_FROM_ALL ${xgrammar_sources})
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17)
target_compile_options(xgrammar PRIVATE -w -ffunction-sections -fdata-sections)
if(SLUICE_FUZZ)
  # The fuzzers should seek new paths in our code. AddressSanitizer still watches this.
  target_compile_options(xgrammar PRIVATE -fno-sanitize=fuzzer-no-link,undefined)
endif()
target_link_options(xgrammar INTERFACE LINKER:--gc-sections)
target_compile_definitions(xgrammar PUBLIC
  XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_ENABLE_INTERNAL_CHECK=0 XGRAMMAR_LOG_CUSTOMIZE=1)
target_include_directories(xgrammar SYSTEM PUBLIC
  ${xgrammar_SOURCE_DIR}/include ${xgrammar_SOURCE_DIR}/cpp
  ${xgrammar_SOURCE_DIR}/3rdparty/picojson ${xgrammar_SOURCE_DIR}/3rdparty/dlpack/include)

# When masks are computed one at a time, this pass over the whole grammar would follow each.
# engine/grammar/matcher.cc runs it once, and defines the empty stand-in.
set_source_files_properties(${xgrammar_SOURCE_DIR}/cpp/grammar_compiler.cc PROPERTIES
  COMPILE_DEFINITIONS PopulateRepeatInteriorBitsets=PostponeRepeatInteriorBitsets)
