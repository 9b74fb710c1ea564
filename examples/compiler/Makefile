# The whole way with clang: train, compile with the profile, train that build and optimize it.
CXX = clang++
CXXFLAGS = -O2 -std=c++17 -gline-tables-only -fdebug-info-for-profiling
LDFLAGS = -Wl,--emit-relocs
WORKLOAD = {} --selftest
VPATH = ../cpp

calculator: calculator.pgo calculator.pgo.profile
	postlink optimize $< -p $<.profile -o $@ --verify

calculator.plain: calculator.cc
	$(CXX) $(CXXFLAGS) $(LDFLAGS) $< -o $@

calculator.afdo: calculator.plain calculator.plain.profile
	postlink profile $^ --format=llvm -o $@

calculator.pgo: calculator.cc calculator.afdo
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -fprofile-sample-use=calculator.afdo -fsample-profile-use-profi $< -o $@

%.profile: %
	postlink train $< -o $@ -- $(WORKLOAD)
