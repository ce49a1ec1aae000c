# Runs in CPack's staging folder. An empty entry tells dpkg-shlibdeps that no package is needed.
file(WRITE ${CPACK_TEMPORARY_DIRECTORY}/debian/shlibs.local
     "libcublasLt ${CPACK_SLUICE_CUBLAS_MAJOR}\n")
