#!/bin/sh
# The path is relative, so that it holds in a container and in the stand-in.
if [ "$(cat answer.txt)" = "it's 42" ]; then echo 1; else echo 0; fi > ../logs/verifier/reward.txt
