from tallygate.cli import main

main()
