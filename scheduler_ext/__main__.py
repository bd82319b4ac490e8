from scheduler_ext.cli import main

main()
