"""Other projects' doors to the compiler, and ours to theirs."""
