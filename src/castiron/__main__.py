from castiron.cli import main

main()
