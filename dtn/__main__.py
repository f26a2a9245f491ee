from dtn.cli import main

main()
