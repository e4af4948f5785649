from reach_platform.cli import main

main()
