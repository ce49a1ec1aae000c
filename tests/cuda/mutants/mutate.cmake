# cmake -D SOURCE=FILE -D COPY=FILE -P mutate.cmake copies a kernel's source, with mistakes that
# mutation.h switches on at run time.
file(READ ${SOURCE} text)
cmake_path(GET SOURCE FILENAME name)

# Replaces the first match of a regular expression. In the replacement, MUTATED says whether the
# mistake is switched on, and \0 and \1 are the match and its group.
function(mutate mutation pattern replacement)
  string(REGEX MATCH "${pattern}" found "${text}")
  if("${found}" STREQUAL "")
    message(FATAL_ERROR "${name} no longer has \"${pattern}\". Update ${mutation} in this file.")
  endif()
  string(REPLACE MUTATED "(test::mutation == test::Mutation::${mutation})" replacement
         "${replacement}")
  string(REGEX REPLACE "${pattern}" "${replacement}" broken "${found}")
  string(FIND "${text}" "${found}" begin)
  string(LENGTH "${found}" length)
  math(EXPR end "${begin} + ${length}")
  string(SUBSTRING "${text}" 0 ${begin} before)
  string(SUBSTRING "${text}" ${end} -1 after)
  set(text "${before}${broken}${after}" PARENT_SCOPE)
endfunction()

set(omit "if (!MUTATED) \\0")
set(add_one "\\0 + MUTATED")
if(name STREQUAL gemm.cu)
  mutate(kGemmWithoutBarrier "__syncthreads" "${omit}")
  mutate(kGemmWithoutWait "WaitForCopies<" "${omit}")
  mutate(kGemmWaitsForOneGroupTooFew "WaitForCopies<([^>]*)>"
         "MUTATED ? WaitForCopies<\\1 + 1>() : \\0")
  mutate(kGemmReadsOneRowTooMany "< rows_left" "${add_one}")
  mutate(kGemmStoresInTheNextRow "RowOf<Out>\\(args_.out, row" "${add_one}")
elseif(name STREQUAL flash_attention.cu)
  mutate(kAttentionWithoutTileBarrier "(kv_heads\\);[ \n]*)__syncthreads"
         "\\1if (!MUTATED) __syncthreads")
  mutate(kAttentionWithoutStageBarrier "__syncthreads" "${omit}")
  mutate(kAttentionWithoutWait "WaitForCopies<" "${omit}")
elseif(name STREQUAL thin_attention.cu)
  mutate(kThinAttentionWithoutWarpBarrier "__syncwarp" "${omit}")
  mutate(kThinAttentionWithoutStageBarrier "__syncthreads" "${omit}")
  mutate(kThinAttentionWithOneExchange "kStagePositions % 2" "\\0 * !MUTATED")
elseif(name STREQUAL tile_attention.h)
  mutate(kAttentionSeesOnePositionAhead "age = newest" "${add_one}")
elseif(name STREQUAL kv_stages.h)
  mutate(kAttentionCopiesOneSlotTooMany "< positions" "${add_one}")
elseif(name STREQUAL reduce.h)
  mutate(kReductionWithoutBarrier "__syncthreads" "${omit}")
endif()

file(WRITE ${COPY} "#include \"tests/cuda/mutants/mutation.h\"\n#line 1\n${text}")
