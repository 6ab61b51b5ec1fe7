from kerndyno.cli import main

main()
