sluice_library(text
  SOURCES added_tokens.cc bpe.cc byte_alphabet.cc detokenizer.cc llama2_chat.cc
          merge_table.cc normalizer.cc pattern.cc
          pattern_syntax.cc piece_alphabet.cc pre_tokenizer.cc sentencepiece_model.cc
          stop_strings.cc synthetic_vocabulary.cc token_list.cc tokenizer.cc
          tokenizer_json_reader.cc tokenizer_spec.cc utf8.cc vocabulary.cc word_encoder.cc
          word_scanner.cc
  PUBLIC sluice_base
  PRIVATE absl::function_ref PkgConfig::pcre2 PkgConfig::utf8proc)
