add_library(contract OBJECT main.cpp contract.cpp)
target_include_directories(contract PUBLIC ../include)

function(add_contract_test name)
  add_executable(test_${name} ${ARGN})
  target_link_libraries(test_${name} PRIVATE contract)
  file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  add_test(NAME ${name} COMMAND test_${name} WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/${name}")
endfunction()

if(has_onnxruntime)
  add_contract_test(onnxruntime onnxruntime.cpp)
  target_link_libraries(test_onnxruntime PRIVATE vggdeploy)
  set_tests_properties(onnxruntime PROPERTIES
                       ENVIRONMENT "LSAN_OPTIONS=suppressions='${CMAKE_CURRENT_SOURCE_DIR}/leaks.supp'")
endif()

add_contract_test(tensorrt_double tensorrt.cpp ../src/backend.cpp ../src/tensorrt.cpp ../src/tensorrt_plan.cpp)
target_compile_definitions(test_tensorrt_double PRIVATE VGGDEPLOY_HAS_TENSORRT)
target_include_directories(test_tensorrt_double BEFORE PRIVATE doubles)
target_link_libraries(test_tensorrt_double PRIVATE vggdeploy_core Threads::Threads)

add_executable(resize_filter resize_filter.cpp)
target_link_libraries(resize_filter PRIVATE vggdeploy_core vggdeploy)
