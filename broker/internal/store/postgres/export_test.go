package postgres

const MaxNewRisks = maxNewRisks
