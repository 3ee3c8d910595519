module example.com/plugin-name

go 1.24
