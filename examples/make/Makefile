# `make` trains once, then links through postlink-cc. A new profile relinks; `make train` records one.
CXXFLAGS = -O2 -std=c++17
PROFILE = calculator.profile
VPATH = ../cpp

calculator: calculator.o $(PROFILE)
	POSTLINK_PROFILE=$(PROFILE) postlink-cc $(CXX) $(LDFLAGS) calculator.o -o $@

# With no profile, postlink-cc links a program that can be trained.
calculator.plain: calculator.o
	POSTLINK_PROFILE= postlink-cc $(CXX) $(LDFLAGS) calculator.o -o $@

train: calculator.plain
	postlink train calculator.plain -o $(PROFILE) -- {} --selftest

# A profile outlives edits to the code, so it has no prerequisites.
$(PROFILE):
	$(MAKE) train

.PHONY: train
